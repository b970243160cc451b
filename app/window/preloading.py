"""Imports the pages on a thread after the first paint, so that opening one later does not stall the window."""

import gc
import sys
from collections.abc import Callable
from importlib import import_module

from PySide6.QtCore import QObject

from rigtune.app.hosts.background import in_background

# A paint calls into Python hundreds of times, and each call waits this long for a busy thread. The default is 5 ms.
_SWITCH_SECONDS = 0.00002
_LATER_SWITCH_SECONDS = 0.0002  # threads then work only briefly, as in decoding a result


class Preloader(QObject):
    """One module at a time, since two threads that import the same package can each see half of it."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._queue: list[str] = []
        self._waiting: dict[str, list[Callable[[], object]]] = {}

    @property
    def is_loading(self) -> bool:
        return bool(self._queue)

    def load(self, modules: list[str]) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._queue = list(modules)
        self._load_next()

    def when_loaded(self, module: str, then: Callable[[], object]) -> None:
        """At once, unless it is still to come. Then it goes next."""
        if module not in self._queue:
            then()
            return
        self._waiting.setdefault(module, []).append(then)

    def _load_next(self) -> None:
        if not self._queue:
            sys.setswitchinterval(_LATER_SWITCH_SECONDS)
            gc.freeze()  # a full collection would otherwise walk all that the modules made
            return
        module = next(iter(self._waiting), self._queue[0])
        in_background(self, lambda: import_module(module), lambda _: self._announce(module))

    def _announce(self, module: str) -> None:
        self._queue.remove(module)
        try:
            for then in self._waiting.pop(module, []):
                then()
        finally:
            self._load_next()
