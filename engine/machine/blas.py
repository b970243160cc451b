"""Rigtune keeps its own BLAS to one thread, which must not reach a server that it measures."""

import os

_THREADS = "OPENBLAS_NUM_THREADS"
_USERS_THREADS = "RIGTUNE_USERS_BLAS_THREADS"


def idle_own_blas() -> None:
    """No BLAS is used, and its idle threads would spin beside the pinned workers."""
    os.environ.setdefault(_USERS_THREADS, os.environ.get(_THREADS, ""))
    os.environ[_THREADS] = "1"


def users_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if _USERS_THREADS in environment:
        environment.pop(_THREADS, None)
        if threads := environment.pop(_USERS_THREADS):
            environment[_THREADS] = threads
    return environment
