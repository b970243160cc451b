"""Chooses the next token from logits. Filters run in llama.cpp's order: top-k, top-p, min-p, then temperature."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.errors import InputError, RigtuneError


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int = 40  # 0 keeps all
    top_p: float = 0.95
    min_p: float = 0.05
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("temperature", 100), ("top_k", math.inf), ("top_p", 1), ("min_p", 1), ("seed", math.inf)):
            value = getattr(self, name)
            if value is not None and not 0 <= value <= most:
                valid = "0 or more" if most == math.inf else f"from 0 to {most}"
                raise InputError(f"The sampling setting {name} cannot be {value}. Give a number {valid}.")


class Sampler:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._random = sampling, np.random.default_rng(sampling.seed)

    def choose(self, logits: NDArray[np.float32]) -> int:
        rules, best = self._sampling, int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise RigtuneError("The model's output is not a number, so its weights are damaged. Download it again.")
        if rules.temperature == 0:
            return best
        kept = min(rules.top_k or len(logits), len(logits))
        tokens = np.flatnonzero(logits >= np.partition(logits, -kept)[-kept])
        tokens = tokens[np.argsort(-logits[tokens], kind="stable")][:kept]
        gaps = logits[tokens].astype(np.float64) - logits[best]
        odds = np.exp(gaps)  # against the likeliest token
        within_top_p = int(np.searchsorted(np.cumsum(odds), rules.top_p * odds.sum())) + 1
        kept = min(within_top_p, int(np.count_nonzero(odds >= rules.min_p)))
        weights = np.exp(gaps[:kept] / rules.temperature)
        return int(self._random.choice(tokens[:kept], p=weights / weights.sum()))
