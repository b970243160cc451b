"""Runs Python work on threads that are pinned to CPUs."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

_POLL_SECONDS = 0.1


class pinned:
    def __init__(self, cpu: int) -> None:
        self._cpu = cpu

    def __enter__(self) -> None:
        self._before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {self._cpu})

    def __exit__(self, *exception: object) -> None:
        os.sched_setaffinity(0, self._before)


def run_pinned(
    work: Sequence[tuple[int, Callable[[], None]]],
    poll: Callable[[], None] = lambda: None,
    cancel: Callable[[], None] = lambda: None,
) -> None:
    """Run each function on its CPU, all at once. `cancel` must make the rest end soon after one has failed."""

    def run(cpu: int, function: Callable[[], None]) -> None:
        with pinned(cpu):
            function()

    with ThreadPoolExecutor(len(work)) as pool:
        try:
            pending = {pool.submit(run, *item) for item in work}
            while pending:
                done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                poll()
        finally:
            cancel()
