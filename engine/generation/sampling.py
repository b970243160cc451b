"""Chooses the next token from logits, through a chain of links in llama.cpp's order.

First, adjustments change the logits: bias, the penalties, and any constraints. The likeliest `top_k` then become
candidates, and filters cut their tail: top-p, then min-p. One is drawn at the temperature.
"""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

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
    "repeat_window": (-1, math.inf),
}
# The links in their order, by llama.cpp's names and letters.
_LINK_LETTERS = {"penalties": "e", "top_k": "k", "top_p": "p", "min_p": "m", "temperature": "t"}
_PEAK_GROUPS = 1024


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int = 40  # 0 keeps all
    top_p: float = 0.95
    min_p: float = 0.05
    seed: int | None = None
    presence_penalty: float = 0.0  # this and the next count every token of the answer, as OpenAI's do
    frequency_penalty: float = 0.0
    repeat_penalty: float = 1.0
    repeat_window: int = 64  # how many of the answer's latest tokens it falls on; -1 is all
    biases: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                valid = "0 or more" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"The sampling setting {name} cannot be {value}. Give a number {valid}.")


def is_our_order(samplers: Sequence[object]) -> bool:
    """Takes names, or a string of letters. Other samplers may stand anywhere: their own settings switch them on."""
    ours = list(_LINK_LETTERS.values() if isinstance(samplers, str) else _LINK_LETTERS)
    return [sampler for sampler in samplers if sampler in ours] == ours


class Adjustment(Protocol):
    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        """Change the logits in place, given the tokens chosen so far."""


class Bias:
    def __init__(self, by_token: Mapping[int, float]) -> None:
        self._tokens = np.array(list(by_token))
        self._biases = np.array(list(by_token.values()), np.float32)

    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        logits[self._tokens] += self._biases


@dataclass(frozen=True)
class RepeatPenalty:
    penalty: float
    window: int

    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        recent = answer if self.window < 0 else answer[-self.window :]
        logits[recent] *= np.where(logits[recent] > 0, 1 / self.penalty, self.penalty)


class CountPenalty:
    def __init__(self, presence: float, frequency: float) -> None:
        self._presence = presence
        self._frequency = frequency
        self._counts: Counter[int] = Counter()
        self._counted = 0

    def apply(self, logits: NDArray[np.float32], answer: list[int]) -> None:
        self._counts.update(answer[self._counted :])
        self._counted = len(answer)
        counts = np.array(list(self._counts.values()))
        logits[list(self._counts)] -= self._presence + self._frequency * counts


class Filter(Protocol):
    def kept(self, gaps: NDArray[np.float64]) -> int:
        """Return how many candidates to keep, given how far each one's logit is below the first's."""


@dataclass(frozen=True)
class TopP:
    share: float

    def kept(self, gaps: NDArray[np.float64]) -> int:
        odds = np.exp(-gaps).cumsum()
        return int(odds.searchsorted(self.share * odds[-1])) + 1


@dataclass(frozen=True)
class MinP:
    share: float  # of the likeliest token's probability

    def kept(self, gaps: NDArray[np.float64]) -> int:
        return int(gaps.searchsorted(-math.log(self.share), "right"))


class Sampler:
    """For one answer. A token leaves the caches cold, so each NumPy call costs more than its work, and few are made."""

    def __init__(self, sampling: Sampling, constraints: Iterable[Adjustment] = ()) -> None:
        self._sampling = sampling
        self._random = random.Random(sampling.seed)
        self._answer: list[int] = []

        self.adjustments: list[Adjustment] = []
        if sampling.biases:
            self.adjustments.append(Bias(sampling.biases))
        if sampling.repeat_penalty != 1 and sampling.repeat_window:
            self.adjustments.append(RepeatPenalty(sampling.repeat_penalty, sampling.repeat_window))
        if sampling.presence_penalty or sampling.frequency_penalty:
            self.adjustments.append(CountPenalty(sampling.presence_penalty, sampling.frequency_penalty))
        self.adjustments += constraints
        self.filters: list[Filter] = [TopP(sampling.top_p)]
        if sampling.min_p:
            self.filters.append(MinP(sampling.min_p))

    def choose(self, logits: NDArray[np.float32]) -> int:
        if self.adjustments:
            logits = logits.copy()
        for adjustment in self.adjustments:
            adjustment.apply(logits, self._answer)
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            raise RigtuneError("The model's output is not a number, so its weights are damaged. Download it again.")
        if self._sampling.temperature > 0:
            token = self._draw(logits, highest=logits[token])
        self._answer.append(token)
        return token

    def _draw(self, logits: NDArray[np.float32], highest: np.float32) -> int:
        tokens, gaps = top_k(logits, highest, self._sampling.top_k or len(logits))
        for link in self.filters:
            gaps = gaps[: link.kept(gaps)]
        weights = np.exp(gaps / -self._sampling.temperature).cumsum()
        return int(tokens[weights.searchsorted(self._random.random() * weights[-1])])


def top_k(logits: NDArray[np.float32], highest: np.float32, count: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the likeliest tokens in order, and how far each one's logit is below the highest."""
    count = min(count, len(logits))
    peaks = logits
    if count <= _PEAK_GROUPS <= len(logits):
        # The k-th largest of the groups' peaks is at most the k-th largest logit, and far quicker to find.
        whole = len(logits) // _PEAK_GROUPS * _PEAK_GROUPS
        peaks = logits[:whole].reshape(-1, _PEAK_GROUPS).max(0)
    tokens = (logits >= np.partition(peaks, -count)[-count]).nonzero()[0]
    gaps = np.float64(highest) - logits[tokens]
    order = gaps.argsort(kind="stable")[:count]
    return tokens[order], gaps[order]
