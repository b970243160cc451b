"""A thread that lasts as long as a block of code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def watching(watch: Callable[[threading.Event], None]) -> Iterator[None]:
    """`watch` must return once its event is set."""
    stopped = threading.Event()
    watcher = threading.Thread(target=watch, args=(stopped,), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
