"""Where the program starts. It imports nothing that only Linux has until it knows that this is Linux."""

import io
import os
import sys

from rigtune.engine.base.garbage import collect_garbage_seldom


def main() -> None:
    if not sys.platform.startswith("linux"):
        sys.exit("rigtune: Rigtune needs Linux, whose NUMA calls and /sys it is built on.")
    _use_utf8()
    collect_garbage_seldom()
    from rigtune.app.cli import main as commands

    commands.main()


def _use_utf8() -> None:
    """Profiles, exports and the paths in them are UTF-8, whatever the locale says."""
    if sys.getfilesystemencoding() != "utf-8":  # which can be chosen only as Python starts
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
