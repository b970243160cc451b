"""Which experts recent tokens have chosen, for a heat map."""

import numpy as np

from rigtune.engine.base.events import Event, ExpertUse, Report, Sample
from rigtune.engine.expert_cache.cache import ExpertCache

HALF_LIFE_TOKENS = 500


class UseMeter:
    """It averages the scores that the policy keeps anyway, so a token pays nothing for it."""

    def __init__(self, cache: ExpertCache) -> None:
        self._cache = cache
        self._tokens = cache.policy.tokens
        self._uses = np.zeros(cache.policy.scores.shape)

    def read(self, on_gpus: bool) -> ExpertUse | None:
        """None if no token was generated since the last reading."""
        cache = self._cache
        policy = cache.policy
        tokens = policy.tokens - self._tokens
        if not tokens:
            return None
        self._tokens += tokens
        kept = 0.5 ** (tokens / HALF_LIFE_TOKENS)
        self._uses = kept * self._uses + (1 - kept) * _shares(policy.scores)
        per_mille = 1000 * cache.mixtures[0].routing.used * _shares(self._uses)
        return ExpertUse(
            layers=[mixture.layer for mixture in cache.mixtures],
            use_per_mille=per_mille.clip(max=1000).round().astype("<u2").tobytes(),
            cached=(policy.slots >= 0).tobytes(),
            gpus=[cache.banks[bank].gpu if on_gpus and bank >= 0 else None for bank in policy.layer_banks],
        )


def adding_use(cache: ExpertCache | None, report: Report) -> Report:
    """Return a report that follows each sample of the engine's rates with the experts' use."""
    if cache is None:
        return report
    meter = UseMeter(cache)

    def report_both(event: Event) -> None:
        report(event)
        if isinstance(event, Sample) and event.experts:
            use = meter.read(on_gpus=event.experts.pcie_bytes_per_second is not None)
            if use:
                report(use)

    return report_both


def _shares(scores: np.ndarray) -> np.ndarray:
    """Of each layer's total."""
    return scores / scores.sum(axis=1, keepdims=True).clip(min=1e-30)
