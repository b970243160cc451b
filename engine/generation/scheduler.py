"""Answers questions in steps. Each step builds one batch from the running generations, and returns what came of it."""

import time
from dataclasses import dataclass

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report, Text
from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.admission import Admission
from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.speculation.speculator import Speculator
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.gpu.group import CacheLostError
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
        self.speculator = Speculator(runner, reuses_prefixes) if runner.settings.speculation != "off" else None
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
        if self.speculator:
            self.speculator.drafter.forget(generation)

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
        room = self._runner.capacities[Phase.DECODE] - len(generations)  # beyond a token for each
        segments = {}
        for generation in generations:
            segments[generation] = generation.next_segment(1 + room)
            room -= len(segments[generation].tokens) - 1
        if self.speculator and room:
            self.speculator.lengthen(segments, room)
        updates = self._use(segments, self._run(Phase.DECODE, segments))
        self._decode_due_seconds -= time.perf_counter() - started
        return updates

    def _read(self, generations: list[Generation], holds_up_answers: bool) -> list[Update]:
        """The prompts with least left go first, so that a short one does not wait for a long one."""
        room = self._runner.capacities[Phase.PROMPT]
        if holds_up_answers:
            room = min(room, self._piece_tokens)
        segments: dict[Generation, Segment] = {}
        for generation in sorted(generations, key=lambda one: one.unread_count):
            if room:
                most_tokens = min(room, self._admission.tokens_before_checkpoint(generation))
                segments[generation] = generation.next_segment(most_tokens)
                room -= len(segments[generation].tokens)

        started = time.perf_counter()
        logits = self._run(Phase.PROMPT, segments)
        seconds = time.perf_counter() - started
        self._decode_due_seconds = _DECODE_SHARE * seconds
        count = sum(len(segment.tokens) for segment in segments.values())
        if count >= _LEAST_PIECE_TOKENS:
            self._piece_tokens = max(_LEAST_PIECE_TOKENS, int(count * _PIECE_SECONDS / seconds))

        updates = []
        for generation in segments:
            self._admission.checkpoint_if_due(generation)
            progress = Progress("Reading the prompt", len(generation.sequence.tokens), len(generation.tokens))
            updates.append(Update(generation, progress))
        return updates + self._use(segments, logits)

    def _run(self, phase: Phase, segments: dict[Generation, Segment]) -> Logits:
        if self.speculator:
            self.speculator.ask_for_hidden(segments)
        batch = Batch(phase, list(segments.values()))
        lengths = [len(segment.sequence.tokens) for segment in batch.segments]
        started = time.perf_counter()
        try:
            logits = self._runner.run(batch)
        except Exception:
            # A state may be half updated. Later steps evaluate again whatever this forgets.
            for segment, length in zip(batch.segments, lengths, strict=True):
                self._runner.sequences.recover(segment.sequence, length)
            raise
        if self.speculator and phase is Phase.DECODE:
            self.speculator.costs.note_batch(batch.token_count, time.perf_counter() - started)
        return logits

    def _use(self, segments: dict[Generation, Segment], logits: Logits) -> list[Update]:
        updates = []
        for generation, segment in segments.items():
            events, used_outputs = _choose_tokens(generation, segment, logits[: segment.outputs])
            logits = logits[segment.outputs :]
            if self.speculator:
                self.speculator.settle(generation, segment, used_outputs)
            if events and not isinstance(events[-1], Text):
                self.stop(generation)
            updates += [Update(generation, event) for event in events]
        return updates


def _choose_tokens(
    generation: Generation, segment: Segment, logits: Logits
) -> tuple[list[Text | Answer | RigtuneError], int]:
    """Go on for as long as the draft has the token that was chosen. Also return how many rows that took."""
    events: list[Text | Answer | RigtuneError] = []
    draft = segment.tokens[len(segment.tokens) - segment.outputs + 1 :]
    used = 0
    while used < segment.outputs:
        try:
            text = generation.advance(logits[used])
        except RigtuneError as error:
            return [*events, error], used + 1
        used += 1
        if text:
            events.append(Text(text))
        if generation.answer:
            return [*events, generation.answer], used
        if used <= len(draft) and generation.tokens[-1] != draft[used - 1]:
            break
    return events, used
