"""Keeps two tuners off the same CPUs, where each would measure the other."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from rigtune.engine.base.errors import MachineBusyError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.rate_board import board_directory


@contextmanager
def sole_tuner(topology: Topology, wait: bool, report: Report) -> Iterator[None]:
    """Locks a byte for each CPU. The kernel lets go of them however the tuner ends."""
    with ExitStack() as stack:
        file = None
        with suppress(OSError):  # competing load is still noticed without it
            file = stack.enter_context((board_directory() / f"tuner-{os.uname().nodename}.lock").open("a"))
        if file:
            for cpu in topology.allowed_cpus:
                _lock(file, cpu, wait, report)
        yield


def _lock(file: TextIO, cpu: int, wait: bool, report: Report) -> None:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, cpu)
    except (BlockingIOError, PermissionError) as error:
        if not wait:
            raise MachineBusyError("Another rigtune tune is using these CPUs. Stop it, or add --wait.") from error
        report(Notice("Waiting: another rigtune tune is using these CPUs.", "note"))
        fcntl.lockf(file, fcntl.LOCK_EX, 1, cpu)
