"""Ties a child process's life to its parent's, even when the parent is killed outright."""

import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path

PARENT_VARIABLE = "RIGTUNE_PARENT_PID"
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def child_environment() -> dict[str, str]:
    return {**os.environ, PARENT_VARIABLE: str(os.getpid())}


def die_with_parent() -> None:
    """Call first thing in a process that may have been started with `child_environment`."""
    if parent := os.environ.pop(PARENT_VARIABLE, None):
        die_with(int(parent))


def die_with(parent: int) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it died before the call
        os._exit(1)


def volunteer_as_victim() -> None:
    """If memory runs out, lose a trial and not the user's work."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")
