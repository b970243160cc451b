"""Reads a source on a thread of its own, so that one that is slow or hung holds up no other."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from rigtune.engine.telemetry.sources.problem import SourceError

T = TypeVar("T")


class Polled(Generic[T]):
    def __init__(
        self, name: str, read: Callable[[], T], rest_seconds: float = 0.0, patience_seconds: float = 2.5
    ) -> None:
        """The last reading stands in for a new one, until that has taken `patience_seconds`."""
        self._name = name
        self._read = read
        self._rest_seconds = rest_seconds
        self._patience_seconds = patience_seconds
        self._outcome: T | SourceError = SourceError(f"Waiting for {name}.")
        self._asked_at = -math.inf
        self._answered_at = -math.inf
        self._closed = False
        self._asked = threading.Event()
        self._idle = threading.Event()
        self._idle.set()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def ask(self) -> None:
        if self._idle.is_set() and time.monotonic() - self._answered_at >= self._rest_seconds:
            self._asked_at = time.monotonic()
            self._idle.clear()
            self._asked.set()

    def answer(self, wait_seconds: float) -> T | SourceError:
        """Wait until at most `wait_seconds` after the asking."""
        if not self._idle.wait(max(0.0, self._asked_at + wait_seconds - time.monotonic())):
            late_seconds = time.monotonic() - self._asked_at
            if late_seconds > self._patience_seconds:
                reason = f"No answer from {self._name} for {late_seconds:.0f} s."
                return SourceError(reason, "Readings resume if it answers. Look for the cause in sudo dmesg.")
        return self._outcome

    def close(self) -> None:
        self._closed = True
        self._asked.set()

    def _serve(self) -> None:
        while self._asked.wait() and not self._closed:
            self._asked.clear()
            try:
                self._outcome = self._read()
            except SourceError as error:
                self._outcome = error
            except Exception as error:  # a driver's surprise must cost one panel, not the monitor
                self._outcome = SourceError(f"Reading {self._name} failed: {error}.", "It is tried again.")
            self._answered_at = time.monotonic()
            self._idle.set()
