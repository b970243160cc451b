"""Streams that run as late as they may: only when the host, or another stream, waits for them.

A stream that is waited for then runs as far as it can. So a missing wait for an upload finds its memory unwritten, and
an upload that does not wait for its buffer's readers overtakes them.
"""

import ctypes
import threading
import time
from collections import deque
from dataclasses import dataclass

from emulated_gpu.memory import FaultError


@dataclass(eq=False)
class Mark:
    """One record of an event."""

    stream: "Stream"
    seconds: float | None = None  # when it was reached

    def __call__(self):
        self.seconds = time.perf_counter()


@dataclass(frozen=True)
class WaitForMark:
    mark: Mark


@dataclass(frozen=True)
class WaitForFlag:
    address: int
    least: int

    @property
    def is_over(self):
        return ctypes.c_int32.from_address(self.address).value >= self.least


class Stream:
    def __init__(self, card, patience_seconds):
        self.card = card
        self.captured = None  # the work of the graph that is being captured
        self._work = deque()
        self._patience_seconds = patience_seconds
        self._running = threading.RLock()

    def add(self, work):
        (self._work if self.captured is None else self.captured).append(work)

    def run_to(self, mark):
        with self._running:
            while mark.seconds is None:
                self._run_next()

    def run_all(self):
        with self._running:
            while self._work:
                self._run_next()

    def discard(self):
        self._work.clear()

    def _run_next(self):
        work = self._work.popleft()
        if isinstance(work, WaitForMark):
            if work.mark.seconds is None:
                work.mark.stream.run_to(work.mark)
                work.mark.stream._run_ahead()
        elif isinstance(work, WaitForFlag):
            deadline = time.monotonic() + self._patience_seconds
            while not work.is_over:
                if time.monotonic() > deadline:
                    raise FaultError(f"a wait for the flag at {work.address:#x} that does not end")
                time.sleep(20e-6)
        else:
            work()

    def _run_ahead(self):
        with self._running:
            while self._work and not _must_wait(self._work[0]):
                work = self._work.popleft()
                if callable(work):
                    work()


def _must_wait(work):
    if isinstance(work, WaitForMark):
        return work.mark.seconds is None
    return isinstance(work, WaitForFlag) and not work.is_over
