"""Drafts with a second model: a small one, or the main model's own prediction layer.

The prediction layer takes, with each token, the main model's hidden state for the token before it. While it drafts,
its own hidden states stand in for those.
"""

import time
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.admission import TURN_OPENING_TOKENS
from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.speculation.costs import Costs
from rigtune.engine.generation.speculation.guesses import Average, Guess
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.memory.sequences import Sequence
from rigtune.engine.runtime.runner import Runner

_CONFIDENCE_LEVELS = 6
# Where drafting does not seem to pay, it is tried for a few rounds now and then, at intervals that double.
_TRIAL_ROUNDS = 3
_SHORTEST_REST_STEPS = 8
_LONGEST_REST_STEPS = 128
_LONGEST_LAG = 16  # tokens that it may leave unread


@dataclass
class _Follower:
    """The draft's side of one generation. Between guesses, its sequence holds only tokens that are certain."""

    sequence: Sequence
    hidden: dict[int, NDArray[np.float32]] = field(default_factory=dict)  # by the position that takes each
    guessed: dict[int, tuple[int, Average]] = field(default_factory=dict)  # by position, with the rate of its kind


class DraftModel:
    def __init__(self, runner: Runner, vocabulary: int, costs: Costs, reuses_prefixes: bool) -> None:
        """`runner` is the draft's, and the vocabulary's size the main model's."""
        self._runner = runner
        self._pool = runner.sequences
        self._vocabulary = min(vocabulary, runner.plan.logits.columns)  # they may be padded differently
        self._costs = costs
        self._reuses_prefixes = reuses_prefixes
        self._followers: dict[Generation, _Follower] = {}
        self._rates = [Average((level + 0.5) / _CONFIDENCE_LEVELS) for level in range(_CONFIDENCE_LEVELS)]
        self._usual_rate = Average(0.7)
        # The first round also reads the accepted tokens, and waits for the main model's threads to stop spinning.
        self._first_round_seconds = Average(0.0, memory=16)
        self._later_round_seconds = Average(0.0, memory=16)
        self._rest_steps = _SHORTEST_REST_STEPS
        self._steps_until_trial = 0

    def fill(self, guesses: dict[Generation, Guess]) -> None:
        """A round adds a token to each guess, for as long as another looks worth its time."""
        for generation in guesses:
            self._learn(generation)
        drafting = self._able_to_draft(guesses)
        least_rounds = self._least_rounds(guesses, drafting) if drafting else 0
        if not least_rounds:
            return
        rounds = 0
        going_on = drafting
        while going_on and (rounds < least_rounds or self._is_worth_a_round(guesses, going_on, rounds)):
            started = time.perf_counter()
            self._draft_a_token({generation: guesses[generation] for generation in going_on})
            (self._later_round_seconds if rounds else self._first_round_seconds).add(time.perf_counter() - started)
            rounds += 1
            going_on = [generation for generation in going_on if not guesses[generation].is_full]
        for generation in drafting:
            self._pool.rewind(self._followers[generation].sequence, len(generation.tokens))

    def follow(self, generation: Generation, segment: Segment, first_position: int, kept_tokens: int) -> None:
        """The main model has evaluated the segment, of which so many tokens were right."""
        follower = self._follower_of(generation)
        if segment.hidden is not None:
            for position, row in enumerate(segment.hidden[:kept_tokens], first_position + 1):
                if position >= len(follower.sequence.tokens):
                    follower.hidden[position] = row
        # A batch more than the main model has read, so that it gains on one that began from a reused prefix.
        start = len(follower.sequence.tokens)
        end = min(first_position + kept_tokens, start + kept_tokens + self._runner.capacities[Phase.PROMPT])
        turn_opening = len(generation.question.prompt) - TURN_OPENING_TOKENS
        if self._reuses_prefixes and self._pool.needs_checkpoints and start < turn_opening <= end:
            self._read(generation, turn_opening)
            self._pool.remember(follower.sequence)
        if end - start >= _LONGEST_LAG or not generation.has_chosen:
            self._read(generation, end)

    def forget(self, generation: Generation) -> None:
        if follower := self._followers.pop(generation, None):
            if self._reuses_prefixes:
                self._pool.remember(follower.sequence)
            self._pool.release(follower.sequence)

    def _follower_of(self, generation: Generation) -> _Follower:
        if generation not in self._followers:
            sequence = self._pool.acquire()
            if self._reuses_prefixes:
                self._pool.resume(sequence, self._readable(generation.tokens[:-1]))
            self._followers[generation] = _Follower(sequence)
        return self._followers[generation]

    def _readable(self, tokens: list[int]) -> list[int]:
        return [token if token < self._vocabulary else 0 for token in tokens]

    def _read(self, generation: Generation, end: int) -> None:
        """Where the draft's pool has no room, the generation goes on without drafts."""
        follower = self._followers[generation]
        if not self._pool.can_hold({follower.sequence: end}):
            follower.hidden.clear()
            return
        while (start := len(follower.sequence.tokens)) < end:
            piece = generation.tokens[start : min(end, start + self._runner.capacities[Phase.PROMPT])]
            self._runner.run(Batch(Phase.PROMPT, [self._segment(follower, piece, outputs=0)]))

    def _able_to_draft(self, guesses: dict[Generation, Guess]) -> list[Generation]:
        able = []
        ends: dict[Sequence, int] = {}
        for generation, guess in guesses.items():
            sequence = self._followers[generation].sequence
            end = len(generation.tokens) + guess.most_tokens
            is_near = 0 < len(generation.tokens) - len(sequence.tokens) <= _LONGEST_LAG
            if is_near and not guess.is_full and self._pool.can_hold(ends | {sequence: end}):
                able.append(generation)
                ends[sequence] = end
        return able

    def _least_rounds(self, guesses: dict[Generation, Guess], drafting: list[Generation]) -> int:
        if self._is_worth_a_round(guesses, drafting, 0):
            self._rest_steps = self._steps_until_trial = _SHORTEST_REST_STEPS
            return 1
        if self._steps_until_trial:
            self._steps_until_trial -= 1
            return 0
        self._rest_steps = self._steps_until_trial = min(_LONGEST_REST_STEPS, 2 * self._rest_steps)
        return _TRIAL_ROUNDS

    def _draft_a_token(self, guesses: dict[Generation, Guess]) -> None:
        share = self._runner.capacities[Phase.DECODE] // len(guesses)
        segments = []
        for generation, guess in guesses.items():
            follower = self._followers[generation]
            if len(guess.tokens) == 1:
                self._pool.mark(follower.sequence)
            if len(generation.tokens) - len(follower.sequence.tokens) > share:
                self._read(generation, len(generation.tokens) - 1)
            unread = guess.tokens[-1:] or generation.tokens[len(follower.sequence.tokens) :]
            segments.append(self._segment(follower, unread, outputs=1))
        logits = self._runner.run(Batch(Phase.DECODE, segments))[:, : self._vocabulary]

        for (generation, guess), segment, row in zip(guesses.items(), segments, logits, strict=True):
            follower = self._followers[generation]
            position = len(follower.sequence.tokens)
            token = int(row.argmax())
            rate = self._rates[_confidence_level(row, token)]
            guess.append(token, rate.value)
            follower.guessed[position] = (token, rate)
            if segment.hidden is not None:
                follower.hidden[position] = segment.hidden[-1]

    def _segment(self, follower: _Follower, tokens: list[int], outputs: int) -> Segment:
        """Zeros stand in for the hidden states of a prefix that the main model reused."""
        hidden = None
        if buffer := self._runner.plan.hidden:
            hidden = np.empty((len(tokens), buffer.columns), np.float32)
            for index in range(len(tokens)):
                hidden[index] = follower.hidden.pop(len(follower.sequence.tokens) + index, 0.0)
        return Segment(follower.sequence, self._readable(tokens), outputs, hidden)

    def _learn(self, generation: Generation) -> None:
        follower = self._follower_of(generation)
        for position, (token, rate) in follower.guessed.items():
            if position >= len(generation.tokens):
                break
            is_right = generation.tokens[position] == token
            rate.add(is_right)
            self._usual_rate.add(is_right)
            if not is_right:
                break
        follower.guessed.clear()

    def _is_worth_a_round(self, guesses: dict[Generation, Guess], drafting: list[Generation], rounds: int) -> bool:
        """It looks several rounds ahead, since in a mixture the first tokens of a batch cost most."""
        to_beat = self._rate_after(rounds, guesses)
        hoped = {one: guess.copy() for one, guess in guesses.items()}
        while growing := [hoped[generation] for generation in drafting if not hoped[generation].is_full]:
            rounds += 1
            for guess in growing:
                guess.append(0, self._usual_rate.value)
            if self._rate_after(rounds, hoped) > to_beat:
                return True
        return False

    def _rate_after(self, rounds: int, guesses: dict[Generation, Guess]) -> float:
        seconds = self._first_round_seconds.value + (rounds - 1) * self._later_round_seconds.value if rounds else 0.0
        return self._costs.choose(list(guesses.values()), seconds).tokens_per_second


def _confidence_level(logits: NDArray[np.float32], best: int) -> int:
    probability = 1 / float(np.exp(logits - logits[best]).sum())
    return min(_CONFIDENCE_LEVELS - 1, int(probability * _CONFIDENCE_LEVELS)) if probability > 0 else 0
