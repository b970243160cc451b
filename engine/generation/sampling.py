"""Chooses the next token from logits. The order is llama.cpp's: bias, penalties, top-k, top-p, min-p, temperature."""

import math
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import InputError, RigtuneError

_RANGES = {
    "temperature": (0, 100),
    "top_k": (0, math.inf),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "seed": (0, math.inf),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repeat_penalty": (0.01, 100),
}
_REPEAT_WINDOW = 64
_BLOCKS = 1024


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int = 40  # 0 keeps all
    top_p: float = 0.95
    min_p: float = 0.05
    seed: int | None = None
    presence_penalty: float = 0.0  # this and the next count every token of the answer, as OpenAI's do
    frequency_penalty: float = 0.0
    repeat_penalty: float = 1.0  # on the answer's latest tokens
    biases: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                valid = "0 or more" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"The sampling setting {name} cannot be {value}. Give a number {valid}.")


class Sampler:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._random = sampling, random.Random(sampling.seed)
        self._chosen: list[int] = []
        self._counts: Counter[int] = Counter()

    def choose(self, logits: NDArray[np.float32]) -> int:
        token = self._draw(self._adjusted(logits))
        self._chosen.append(token)
        self._counts[token] += 1
        return token

    def _adjusted(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        rules, logits = self._sampling, logits.copy()
        for token, bias in rules.biases.items():
            logits[token] += bias
        if rules.repeat_penalty != 1 and (recent := self._chosen[-_REPEAT_WINDOW:]):
            logits[recent] *= np.where(logits[recent] > 0, 1 / rules.repeat_penalty, rules.repeat_penalty)
        if self._counts and (rules.presence_penalty or rules.frequency_penalty):
            counts = np.array(list(self._counts.values()))
            logits[list(self._counts)] -= rules.presence_penalty + rules.frequency_penalty * counts
        return logits

    def _draw(self, logits: NDArray[np.float32]) -> int:
        rules, best = self._sampling, int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise RigtuneError("The model's output is not a number, so its weights are damaged. Download it again.")
        if rules.temperature == 0:
            return best
        kept = min(rules.top_k or len(logits), len(logits))
        # The k-th largest of the blocks' peaks is at most the k-th largest logit, and far quicker to find.
        whole = len(logits) // _BLOCKS * _BLOCKS
        peaks = logits[:whole].reshape(-1, _BLOCKS).max(0) if whole and kept <= _BLOCKS else logits
        tokens = (logits >= np.partition(peaks, -kept)[-kept]).nonzero()[0]
        # A token leaves the caches cold, where each new NumPy routine costs more than its work. Methods are leanest.
        gaps = np.float64(logits[best]) - logits[tokens]
        order = gaps.argsort(kind="stable")[:kept]
        gaps = gaps[order]
        odds = np.exp(-gaps).cumsum()  # against the likeliest token
        within_min_p = gaps.searchsorted(-math.log(rules.min_p), "right") if rules.min_p else kept
        kept = min(int(odds.searchsorted(rules.top_p * odds[-1])) + 1, int(within_min_p))
        weights = np.exp(gaps[:kept] / -rules.temperature).cumsum()
        return int(tokens[order[weights.searchsorted(self._random.random() * weights[-1])]])
