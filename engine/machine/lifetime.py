"""Ties a child process's life to its parent's, even when the parent is killed outright."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PARENT_VARIABLE = "RIGTUNE_PARENT_PID"
_PR_SET_PDEATHSIG = 1
# Each line of its input replaces the list of other groups to kill. 0 is its own group.
_WATCHDOG = 'trap "" HUP INT TERM; while read -r line; do groups=$line; done; kill -s KILL -- $groups 0'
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


class GuardedGroup:
    """A process group that is killed when this process ends, however it ends.

    `die_with` reaches a child, but not what the child starts. So the group is led by a watchdog, which waits for the
    end of a pipe that only this process holds open.
    """

    def __init__(self) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={},
            process_group=0,
        )
        self.id = self._watchdog.pid

    def include_groups_of(self, pids: Iterable[int]) -> None:
        """For members that may have left the group, as under setsid. It replaces the earlier list."""
        groups = set()
        for pid in pids:
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(pid))
        groups -= {self.id, os.getpgrp()}
        assert self._watchdog.stdin
        with suppress(BrokenPipeError):  # a member has killed the whole group
            self._watchdog.stdin.write(" ".join(f"-{group}" for group in groups).encode() + b"\n")

    def kill(self) -> None:
        self._watchdog.communicate()
