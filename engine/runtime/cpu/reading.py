"""The settings of how weights are read, in the terms of the kernels."""

from typing import NamedTuple

from rigtune.engine.base.settings import Settings
from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.target import TARGET


class Reading(NamedTuple):
    """How a thread reads weights while decoding."""

    prefetch: Prefetch
    streams: int  # tiles at once

    @classmethod
    def of(cls, settings: Settings) -> "Reading":
        """A distance that is asked for replaces the longest of this processor's usual way."""
        usual = TARGET.prefetch
        prefetch = usual
        if settings.prefetch is not None and usual.l2_ahead_bytes:
            prefetch = Prefetch(min(usual.l1_ahead_bytes, settings.prefetch), settings.prefetch, usual.paced)
        elif settings.prefetch is not None:
            prefetch = usual._replace(l1_ahead_bytes=settings.prefetch)
        return cls(prefetch, settings.streams or 1)
