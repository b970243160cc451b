"""Runs a command in a fork of a process that has already imported Rigtune. Imports are most of a short command."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rigtune.app import entry

_STREAMS = ("stdin", "stdout", "stderr")
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "rigtune.app.cli.main",
        "rigtune.engine.export",
        "rigtune.engine.generation.scheduler",
        "rigtune.engine.measuring.bench",
        "rigtune.engine.tuning.tuner",
        "scipy.special",
    ]
)


def run_warm(arguments, input=""):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "stdin").write_text(input)
        process = _context.Process(target=_run, args=(arguments, dict(os.environ), folder), daemon=True)
        process.start()
        process.join()
        stdout, stderr = ((folder / stream).read_text() for stream in _STREAMS[1:])
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _run(arguments, environment, folder):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, stream in enumerate(_STREAMS):
        os.dup2(os.open(folder / stream, os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv = ["rigtune", *arguments]
    entry.main()
