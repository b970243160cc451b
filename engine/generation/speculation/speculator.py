"""Lengthens the segments of a decode batch by drafts, and takes back what turns out wrong.

Each token is still chosen from the main model's own logits, by the same sampler with the same random numbers. A draft
only decides whose logits are ready, so it changes neither greedy text nor a sample.
"""

import time
from dataclasses import replace

import numpy as np

from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.speculation.costs import Costs
from rigtune.engine.generation.speculation.draft_model import DraftModel
from rigtune.engine.generation.speculation.guesses import Guess
from rigtune.engine.generation.speculation.lookup import Lookup
from rigtune.engine.model.kv_layout import UNDOABLE_POSITIONS
from rigtune.engine.runtime.batch import Segment
from rigtune.engine.runtime.runner import Runner


class Speculator:
    def __init__(self, runner: Runner, reuses_prefixes: bool) -> None:
        self.costs = Costs(runner.plan, runner.capacities[Phase.DECODE])
        self.drafter: Lookup | DraftModel = Lookup()
        if runner.draft:
            self.drafter = DraftModel(runner.draft, runner.plan.logits.columns, self.costs, reuses_prefixes)
        self._runner = runner
        self._pool = runner.sequences
        self._marking_seconds = 0.0  # for the latest sequence

    def lengthen(self, segments: dict[Generation, Segment], room: int) -> None:
        """Add at most `room` tokens. A segment's draft is its last `outputs - 1` tokens."""
        guesses = {}
        for generation, segment in segments.items():
            most_tokens = min(room, generation.tokens_left - 1, UNDOABLE_POSITIONS - len(segment.tokens))
            guesses[generation] = Guess(most_tokens, unread_tokens=len(segment.tokens))
        self.drafter.fill(guesses)
        if not any(guess.tokens for guess in guesses.values()):
            return
        lengths = self.costs.choose(list(guesses.values())).lengths
        if not any(lengths):
            return
        drafts = {one: guess.tokens[:length] for (one, guess), length in zip(guesses.items(), lengths, strict=True)}
        if not self._pool.can_hold({one.sequence: len(one.tokens) + len(draft) for one, draft in drafts.items()}):
            return
        for generation, draft in drafts.items():
            if draft:
                started = time.perf_counter()
                self._pool.mark(generation.sequence)
                self._marking_seconds = time.perf_counter() - started
                segment = segments[generation]
                segments[generation] = replace(segment, tokens=segment.tokens + draft, outputs=1 + len(draft))

    def ask_for_hidden(self, segments: dict[Generation, Segment]) -> None:
        if buffer := self._runner.plan.hidden:
            for generation, segment in segments.items():
                hidden = np.zeros((len(segment.tokens), buffer.columns), np.float32)
                segments[generation] = replace(segment, hidden=hidden)

    def settle(self, generation: Generation, segment: Segment, used_outputs: int) -> None:
        """The segment has been evaluated, and tokens have been chosen from its first outputs."""
        end = len(generation.sequence.tokens)
        wrong = segment.outputs - used_outputs
        if segment.outputs > 1:
            generation.drafted_tokens += segment.outputs - 1
            generation.accepted_tokens += used_outputs - 1
            started = time.perf_counter()
            if wrong:
                self._pool.rewind(generation.sequence, end - wrong)
            self.costs.undo_seconds.add(self._marking_seconds + time.perf_counter() - started)
        self.drafter.follow(generation, segment, end - len(segment.tokens), len(segment.tokens) - wrong)
