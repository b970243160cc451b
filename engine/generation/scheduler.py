"""Answers questions in steps. Each step builds one batch from the running generations, and returns what came of it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report, Text
from rigtune.engine.base.phase import Phase
from rigtune.engine.expert_cache.cache import CacheLostError
from rigtune.engine.generation.admission import Admission
from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.generation import Generation
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.memory.footprint import check_length
from rigtune.engine.runtime.runner import Logits, Runner
from rigtune.engine.text.tokenizer import Tokenizer

# While answers are being written, prompts are read in pieces that take about so long, and decoding follows each.
_PIECE_SECONDS = 1.0
_LEAST_PIECE_TOKENS = 64  # fewer would be bound by reading the weights
_DECODE_SHARE = 1 / 3  # of a piece's time


@dataclass(frozen=True)
class Update:
    """An answer or an error is a generation's last."""

    generation: Generation
    event: Progress | Text | Notice | Answer | RigtuneError


class Scheduler:
    def __init__(self, runner: Runner, tokenizer: Tokenizer, reuses_prefixes: bool = False) -> None:
        self.running: list[Generation] = []  # in the order in which they were started
        self.most_running = runner.settings.sequence_count
        self._runner = runner
        self._tokenizer = tokenizer
        self._admission = Admission(runner.sequences, tokenizer, reuses_prefixes)
        self._piece_tokens = _LEAST_PIECE_TOKENS
        self._decode_due_seconds = 0.0

    @property
    def has_room(self) -> bool:
        return len(self.running) < self.most_running

    @property
    def waiting(self) -> list[Generation]:
        """Those of the running that stand still, until the pool has room or another has read their common prefix."""
        return self._admission.waiting

    def start(self, question: Question) -> Generation:
        """There must be room."""
        check_length(len(question.prompt), self._runner.context)
        generation = Generation(question, self._runner.sequences.acquire(), self._tokenizer, self._runner.context)
        self.running.append(generation)
        self._admission.add(generation)
        return generation

    def stop(self, generation: Generation) -> None:
        """What has been evaluated stays in the prefix cache."""
        self.running.remove(generation)
        self._admission.remove(generation)
        self._runner.sequences.release(generation.sequence)

    def step(self) -> list[Update]:
        """Some generation must be running."""
        self._admission.update()
        active = self._admission.active
        decoding = [generation for generation in active if generation.phase is Phase.DECODE]
        try:
            if len(decoding) == len(active) or (decoding and self._decode_due_seconds > 0):
                return self._decode(decoding)
            return self._read([generation for generation in active if generation not in decoding], bool(decoding))
        except CacheLostError as error:
            return [Update(active[0], Notice(f"{error} The CPU has taken over its experts."))]

    def answer(self, question: Question, report: Report) -> Answer:
        """Step through one question, with no other running."""
        self.start(question)
        while True:
            for update in self.step():
                if isinstance(update.event, Answer):
                    return update.event
                if isinstance(update.event, RigtuneError):
                    raise update.event
                report(update.event)

    def _decode(self, generations: list[Generation]) -> list[Update]:
        started = time.perf_counter()
        logits = self._run(Batch(Phase.DECODE, [generation.next_segment(1) for generation in generations]))
        updates: list[Update] = []
        for generation, row in zip(generations, logits, strict=True):
            updates += self._advance(generation, row)
        self._decode_due_seconds -= time.perf_counter() - started
        return updates

    def _read(self, generations: list[Generation], holds_up_answers: bool) -> list[Update]:
        """The prompts with least left go first, so that a short one does not wait for a long one."""
        room = self._runner.capacities[Phase.PROMPT]
        if holds_up_answers:
            room = min(room, self._piece_tokens)
        segments: dict[Generation, Segment] = {}
        for generation in sorted(generations, key=lambda one: len(one.tokens) - len(one.sequence.tokens)):
            if room:
                most_tokens = min(room, self._admission.tokens_before_checkpoint(generation))
                segments[generation] = generation.next_segment(most_tokens)
                room -= len(segments[generation].tokens)

        batch = Batch(Phase.PROMPT, list(segments.values()))
        started = time.perf_counter()
        logits = iter(self._run(batch))
        seconds = time.perf_counter() - started
        self._decode_due_seconds = _DECODE_SHARE * seconds
        if batch.token_count >= _LEAST_PIECE_TOKENS:
            self._piece_tokens = max(_LEAST_PIECE_TOKENS, int(batch.token_count * _PIECE_SECONDS / seconds))

        updates = []
        for generation, segment in segments.items():
            self._admission.checkpoint_if_due(generation)
            progress = Progress("Reading the prompt", len(generation.sequence.tokens), len(generation.tokens))
            updates.append(Update(generation, progress))
            if segment.outputs:
                updates += self._advance(generation, next(logits))
        return updates

    def _run(self, batch: Batch) -> Logits:
        lengths = [len(segment.sequence.tokens) for segment in batch.segments]
        try:
            return self._runner.run(batch)
        except Exception:
            # A state may be half updated. Later steps evaluate again whatever this forgets.
            for segment, length in zip(batch.segments, lengths, strict=True):
                self._runner.sequences.recover(segment.sequence, length)
            raise

    def _advance(self, generation: Generation, logits: Logits) -> Iterator[Update]:
        try:
            text = generation.advance(logits)
        except RigtuneError as error:
            self.stop(generation)
            yield Update(generation, error)
            return
        if text:
            yield Update(generation, Text(text))
        if generation.answer:
            self.stop(generation)
            yield Update(generation, generation.answer)
