"""What a longer batch costs on this machine, and so how much of each guess is worth checking."""

from collections import deque
from itertools import product
from typing import NamedTuple

import numpy as np

from rigtune.engine.generation.speculation.guesses import Average, Guess
from rigtune.engine.plan.forward_pass import Plan

_BATCHES_REMEMBERED = 48
_BATCHES_BETWEEN_FITS = 12
_EXPERT_WEIGHTS = (0.2, 0.4, 0.6, 0.8, 1.0, 1.25)  # below 1 where neighbouring tokens like the same experts
_TOKEN_COSTS = (0.0, 0.02, 0.04, 0.06, 0.09, 0.12, 0.16, 0.2, 0.26, 0.33, 0.42, 0.54, 0.7)
_FIRST_FIT = (1.0, 0.09)
_STEADINESS = 0.05  # the weight of the last fit beside the timings, which may all be of one length


class Choice(NamedTuple):
    tokens_per_second: float  # that are expected
    lengths: list[int]  # to check of each guess


class Costs:
    """A batch of n tokens takes `1 + a * (its further bytes of experts) + b * (n - 1)` times as long as one token.

    The bytes follow from the plan. The factors, and one token's time, are fitted to the latest batches.
    """

    def __init__(self, plan: Plan, capacity: int) -> None:
        self.undo_seconds = Average(0.0)  # to save a recurrent state, and perhaps restore it
        self._replays = bool(plan.recurrences)
        counts = np.arange(2 * capacity + 1)
        further_bytes = _bytes_read(plan, counts) / plan.active_bytes_per_token - 1
        factors = list(product(_EXPERT_WEIGHTS, _TOKEN_COSTS))
        curves = np.array([1 + weight * further_bytes + cost * (counts - 1) for weight, cost in factors])
        curves[:, 0] = 1  # no batch is empty
        self._log_curves = np.log(curves)
        self._fitted = factors.index(_FIRST_FIT)
        self._seconds: list[float] = curves[self._fitted].tolist()  # by the number of tokens
        self._timings: deque[tuple[int, float]] = deque(maxlen=_BATCHES_REMEMBERED)
        self._batches_until_fit = 1

    def note_batch(self, tokens: int, seconds: float) -> None:
        self._timings.append((tokens, seconds))
        self._batches_until_fit -= 1
        if not self._batches_until_fit:
            self._batches_until_fit = min(len(self._timings), _BATCHES_BETWEEN_FITS)
            self._fit()

    def choose(self, guesses: list[Guess], drafting_seconds: float = 0.0) -> Choice:
        """Take the likeliest tokens first, as far as gives the most accepted tokens for the time."""
        count = sum(guess.unread_tokens for guess in guesses)
        most_tokens = len(self._seconds) // 2
        replay_seconds = (self._seconds[2 * count] - self._seconds[count]) / count  # for each token
        expected = float(len(guesses))
        other_seconds = drafting_seconds
        lengths = [0] * len(guesses)
        best = Choice(expected / (self._seconds[count] + other_seconds), list(lengths))
        candidates = sorted((-chance, index) for index, guess in enumerate(guesses) for chance in guess.chances)
        for minus_chance, index in candidates[: most_tokens - count]:
            expected -= minus_chance
            count += 1
            if self._replays:
                # If this is the first that is wrong, the state goes back, and the tokens before it are read again.
                length = lengths[index]
                first_wrong = (guesses[index].chances[length - 1] if length else 1.0) + minus_chance
                other_seconds += first_wrong * (guesses[index].unread_tokens + length) * replay_seconds
                if not length:
                    other_seconds += self.undo_seconds.value
            lengths[index] += 1
            rate = expected / (self._seconds[count] + other_seconds)
            if rate > best.tokens_per_second:
                best = Choice(rate, list(lengths))
        return best

    def _fit(self) -> None:
        """Absolute errors are used, so that a batch that something else held up counts for little."""
        tokens, seconds = zip(*self._timings, strict=True)
        log_units = np.log(seconds) - self._log_curves[:, tokens]  # [curves][timings]: one token's time, by each
        middle = len(tokens) // 2
        medians = np.partition(log_units, middle, axis=1)[:, middle]
        errors = np.abs(log_units - medians[:, None]).sum(axis=1)
        changes = np.abs(self._log_curves - self._log_curves[self._fitted]).max(axis=1)
        self._fitted = int(np.argmin(errors + _STEADINESS * changes))
        self._seconds = np.exp(medians[self._fitted] + self._log_curves[self._fitted]).tolist()


def _bytes_read(plan: Plan, token_counts: np.ndarray) -> np.ndarray:
    """By batches of so many tokens, if each token chose its experts by chance."""
    total = np.full(len(token_counts), float(plan.active_bytes_per_token))
    for operation, matrix in plan.products():
        if operation.routing:
            share = operation.routing.used / operation.routing.experts
            total += matrix.size_bytes * (1 - (1 - share) ** token_counts - share)
    return total
