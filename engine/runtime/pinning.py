"""Runs Python work on threads that are pinned to CPUs."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager

_POLL_SECONDS = 0.1


@contextmanager
def pinned(cpu: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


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
