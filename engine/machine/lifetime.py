"""Ties a child process's life to its parent's, even when the parent is killed outright."""

import ctypes
import os
import signal

PARENT_VARIABLE = "RIGTUNE_PARENT_PID"
_PR_SET_PDEATHSIG = 1


def child_environment() -> dict[str, str]:
    return {**os.environ, PARENT_VARIABLE: str(os.getpid())}


def die_with_parent() -> None:
    """Call first thing in a process that may have been started with `child_environment`."""
    if parent := os.environ.pop(PARENT_VARIABLE, None):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if str(os.getppid()) != parent:  # it died before the call
            os._exit(1)
