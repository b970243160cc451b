"""How likely the model found a token, before any bias, constraint or temperature."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.generation.sampling import top_k


@dataclass(frozen=True)
class Logprob:
    token: int
    logprob: float
    alternatives: tuple["Logprob", ...] = ()  # the likeliest tokens at its place, in order


def logprob_of(token: int, logits: NDArray[np.float32], alternatives: int) -> Logprob:
    highest = logits.max()
    log_total = float(highest + np.log(np.exp(logits - highest).sum(dtype=np.float64)))
    likeliest = top_k(logits, highest, alternatives)[0].tolist() if alternatives else []
    others = tuple(Logprob(other, float(logits[other]) - log_total) for other in likeliest)
    return Logprob(token, float(logits[token]) - log_total, others)
