"""Turns the cache's counters into rates."""

import time

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import ExpertRates
from rigtune.engine.expert_cache.cache import ExpertCache


class RateMeter:
    def __init__(self, cache: ExpertCache | None) -> None:
        self._cache = cache
        if cache:
            self._reset(cache)

    def read(self) -> ExpertRates | None:
        """Since the last reading. None if no token was generated."""
        if not (cache := self._cache):
            return None
        before = self._at, self._tokens, self._uploads, self._bytes, self._hits
        self._reset(cache)
        seconds, tokens = self._at - before[0], self._tokens - before[1]
        if not tokens:
            return None
        rates = ((self._hits - before[4]) / (tokens * cache.log.shape[2])).clip(max=1)  # a token may be half counted
        return ExpertRates(
            hit_rate=float(rates.mean()),
            layer_hit_rates={mixture.layer: rate for mixture, rate in zip(cache.mixtures, rates.tolist(), strict=True)},
            uploads_per_token=(self._uploads - before[2]) / tokens,
            pcie_bytes_per_second=(self._bytes - before[3]) / seconds if cache.executors else None,
            source=cache.source,
        )

    def _reset(self, cache: ExpertCache) -> None:
        self._at: float = time.perf_counter()
        self._tokens: int = cache.policy.tokens
        self._uploads: int = cache.policy.uploads
        self._bytes: int = sum(executor.uploaded_bytes for executor in cache.executors.values())
        self._hits: NDArray[np.int64] = cache.policy.hits.copy()
