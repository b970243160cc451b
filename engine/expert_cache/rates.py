"""Turns the cache's counters into rates."""

import time

from rigtune.engine.base.events import ExpertRates
from rigtune.engine.expert_cache.cache import ExpertCache


class _Totals:
    def __init__(self, cache: ExpertCache) -> None:
        self.seconds = time.perf_counter()
        self.tokens = cache.policy.tokens
        self.uploads = cache.policy.uploads
        self.uploaded_bytes = sum(holder.uploaded_bytes for holder in cache.holders.values())
        self.hits = cache.policy.hits.copy()


class RateMeter:
    def __init__(self, cache: ExpertCache | None) -> None:
        self._cache = cache
        self._totals = _Totals(cache) if cache else None

    def read(self) -> ExpertRates | None:
        """Since the last reading. None if no token was generated."""
        cache = self._cache
        before = self._totals
        if not cache or not before:
            return None
        now = self._totals = _Totals(cache)
        tokens = now.tokens - before.tokens
        if not tokens:
            return None
        used = cache.mixtures[0].routing.used
        rates = ((now.hits - before.hits) / (tokens * used)).clip(max=1)  # a token may be half counted
        pcie_bytes_per_second = (now.uploaded_bytes - before.uploaded_bytes) / (now.seconds - before.seconds)
        return ExpertRates(
            hit_rate=float(rates.mean()),
            layer_hit_rates={mixture.layer: rate for mixture, rate in zip(cache.mixtures, rates.tolist(), strict=True)},
            uploads_per_token=(now.uploads - before.uploads) / tokens,
            pcie_bytes_per_second=pcie_bytes_per_second if cache.holders else None,
            source=cache.source,
        )
