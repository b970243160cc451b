"""Where the program starts. It imports nothing that only Linux has until it knows that this is Linux."""

import sys


def main() -> None:
    if not sys.platform.startswith("linux"):
        sys.exit("rigtune: Rigtune needs Linux, whose NUMA calls and /sys it is built on.")
    from rigtune.app.cli import main as commands

    commands.main()
