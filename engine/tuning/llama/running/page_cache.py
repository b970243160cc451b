"""Drops a model from the page cache. Cached pages stay on the node that first read them, whatever the next policy."""

import mmap
import os
import resource
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_SAMPLES = 32
_LEAST_SPACING_BYTES = 4 * 2**20  # one fault can bring in a whole huge page


@dataclass
class Placing:
    under: object = None  # the policy under which the model's pages were brought in, if that is known


def evict(paths: Iterable[Path]) -> float:
    """Return the share of sampled pages that stayed. The kernel keeps those that are mapped, and says nothing."""
    stayed = 0
    sampled = 0
    for path in paths:
        with path.open("rb") as file:
            os.fdatasync(file)  # pages of a fresh download cannot go until they are written
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            # Residency calls tell anyone but the owner that every page is cached. A fault that waits cannot lie.
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
                mapping.madvise(mmap.MADV_RANDOM)
                spacing = min(len(mapping), max(_LEAST_SPACING_BYTES, len(mapping) // _SAMPLES))
                for offset in range(spacing // 2, len(mapping), spacing):
                    before = _major_faults()
                    mapping[offset]
                    sampled += 1
                    if _major_faults() == before:
                        stayed += 1
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return stayed / sampled


def _major_faults() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
