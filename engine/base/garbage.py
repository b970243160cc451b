"""Spares Rigtune's own processes Python's garbage collections. A program that imports Rigtune keeps its settings."""

import atexit
import gc

_ALLOCATIONS_PER_COLLECTION = 10_000  # more would let a server hold the cycles of too many requests


def collect_garbage_seldom() -> None:
    """Importing numba makes many objects that live until the exit. Walking them took a quarter of a short command."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
