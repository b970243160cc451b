"""Work on this machine's own files, kept off the event loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from rigtune.engine.base.errors import RigtuneError

T = TypeVar("T")
_threads = ThreadPoolExecutor(thread_name_prefix="background")


class _Courier(QObject):
    """Carries an outcome to the event loop. It dies with its owner, who then hears nothing."""

    _arrived = Signal(object)

    def __init__(self, owner: QObject, done: Callable[[Any], object], failed: Callable[[str], object] | None) -> None:
        super().__init__(owner)
        self._done = done
        self._failed = failed
        self._arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def send(self, future: Future[Any]) -> None:
        with suppress(RuntimeError):  # the owner has gone
            self._arrived.emit(future)

    def _deliver(self, future: Future[Any]) -> None:
        self.deleteLater()
        try:
            value = future.result()
        except RigtuneError as error:
            if not self._failed:
                raise
            self._failed(str(error))
        else:
            self._done(value)


def in_background(
    owner: QObject, work: Callable[[], T], done: Callable[[T], object], failed: Callable[[str], object] | None = None
) -> None:
    """Run `work`, which must touch no widget, on a thread. `done` or `failed` is then called on the event loop."""
    _threads.submit(work).add_done_callback(_Courier(owner, done, failed).send)
