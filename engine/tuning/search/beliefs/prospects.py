"""Turns beliefs about each phase into what matters to the search: which settings are best, and which to try."""

import math
from collections.abc import Sequence
from typing import Generic

import numpy as np

from rigtune.engine.base.phase import Phase
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import Goal, request_tokens
from rigtune.engine.tuning.search.beliefs.surrogate import Belief, Floats
from rigtune.engine.tuning.search.space import C

_OTHER_PHASE = 0.04  # its weight where the goal is one phase, so that it is not slowed for nothing
_OPTIMISM = 1.5  # on the doubt about untried settings: one trial at a time undervalues what several would find


class Prospects(Generic[C]):
    """A score is the logarithm of the speed on the goal, less a small price for waste."""

    def __init__(
        self,
        candidates: Sequence[C],
        tried_count: int,
        beliefs: dict[Phase, Belief],
        goal: Goal,
        workload: Workload,
        prices: dict[Phase, Floats],
    ) -> None:
        """The first `tried_count` of the candidates have been tried."""
        self.candidates = candidates
        self.tried_count = tried_count
        self.places = {settings: place for place, settings in enumerate(candidates)}
        self.beliefs = beliefs
        prompt = beliefs[Phase.PROMPT].means
        decode = beliefs[Phase.DECODE].means
        if goal == "request":
            read_tokens, written_tokens = request_tokens(workload)
            seconds = read_tokens * np.exp(-prompt) + written_tokens * np.exp(-decode)
            self.speeds: Floats = -np.log(seconds)
            prompt_shares = read_tokens * np.exp(-prompt) / seconds
        else:
            prompt_shares = np.full(len(candidates), 1 - _OTHER_PHASE if goal == "prompt" else _OTHER_PHASE)
            self.speeds = prompt_shares * prompt + (1 - prompt_shares) * decode
        # How much of a change in a phase's speed reaches the score.
        self._shares = {Phase.PROMPT: prompt_shares, Phase.DECODE: 1 - prompt_shares}
        self.scores: Floats = self.speeds - sum(self._shares[phase] * prices[phase] for phase in prices)

    def score(self, settings: C) -> float:
        return float(self.scores[self.places[settings]])

    def doubts(self, other: C) -> Floats:
        """The standard deviation of each candidate's lead over these settings."""
        place = self.places[other]
        variances = sum(
            self._shares[phase][place] ** 2
            * (belief.variances + belief.variances[place] - 2 * belief.covariances_with(place))
            for phase, belief in self.beliefs.items()
        )
        return np.sqrt(np.maximum(variances, 1e-12))

    def expected_gains(self, repeats: int, chances: Floats) -> Floats:
        """For each candidate, by how much a trial of it is expected to raise the best score.

        This is expected improvement, counting only the doubt that one noisy trial can remove. `chances` are those of
        working at all.
        """
        from scipy.special import ndtr  # slow to import, and most commands never get here

        place = self.places[self.leader(chances)]
        variances = np.full(len(self.candidates), 1e-14)  # of the change that a trial makes to a candidate's lead
        for phase, belief in self.beliefs.items():
            covariances = self._shares[phase][place] * (belief.variances - belief.covariances_with(place))
            variances += covariances**2 / (belief.variances + belief.load_variance + belief.run_variance / repeats)
        spreads = _OPTIMISM * np.sqrt(variances)
        spreads[: self.tried_count] /= _OPTIMISM
        distances = np.abs(self.scores - self.scores[place]) / spreads
        gains = spreads * (np.exp(-(distances**2) / 2) / math.sqrt(2 * math.pi) - distances * ndtr(-distances))
        return np.asarray(chances * gains)

    def leader(self, chances: Floats) -> C:
        """The settings that are believed to be best, tried or not, among those that are likely to work."""
        return self.candidates[int(np.argmax(np.where(chances > 0.5, self.scores, -np.inf)))]
