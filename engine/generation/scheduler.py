"""Answers questions in steps. Each step builds one batch from the running generations, and returns what came of it."""

from dataclasses import dataclass

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report, Text
from rigtune.engine.base.phase import Phase
from rigtune.engine.expert_cache.cache import CacheLostError
from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.generation import Generation
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import Tokenizer

_TURN_OPENING_TOKENS = 16  # a template opens the assistant's turn within so many of the prompt's end


@dataclass(frozen=True)
class Update:
    """An answer or an error is a generation's last."""

    generation: Generation
    event: Progress | Text | Notice | Answer | RigtuneError


class Scheduler:
    def __init__(self, runner: Runner, tokenizer: Tokenizer, reuses_prefixes: bool = False) -> None:
        self.running: list[Generation] = []
        self.most_running = runner.settings.sequence_count
        self._runner = runner
        self._tokenizer = tokenizer
        self._reuses_prefixes = reuses_prefixes
        self._last_phase = Phase.DECODE

    @property
    def has_room(self) -> bool:
        return len(self.running) < self.most_running

    def start(self, question: Question) -> Generation:
        """There must be room."""
        # The prompt's last token is always evaluated, for its logits.
        sequence = self._runner.sequences.acquire(question.prompt[:-1] if self._reuses_prefixes else None)
        checkpoint_at = self._checkpoint_position(question.prompt, reused=len(sequence.tokens))
        generation = Generation(question, sequence, self._tokenizer, self._runner.context, checkpoint_at)
        self.running.append(generation)
        return generation

    def stop(self, generation: Generation) -> None:
        """Its sequence keeps what has been evaluated."""
        self.running.remove(generation)
        self._runner.sequences.release(generation.sequence)

    def step(self) -> list[Update]:
        """Some generation must be running."""
        phase = self._last_phase = self._next_phase()
        segments = self._choose_segments(phase)
        lengths = {generation: len(generation.sequence.tokens) for generation in segments}
        try:
            logits = iter(self._runner.run(Batch(phase, list(segments.values()))))
        except CacheLostError as error:
            for generation, length in lengths.items():  # later steps evaluate again whatever this forgets
                generation.sequence.rewind(length)
            return [Update(next(iter(segments)), Notice(f"{error} The CPU has taken over its experts."))]

        updates = []
        for generation, segment in segments.items():
            if phase is Phase.PROMPT:
                progress = Progress("Reading the prompt", len(generation.sequence.tokens), len(generation.tokens))
                updates.append(Update(generation, progress))
            if not segment.outputs:
                continue
            try:
                text = generation.advance(next(logits))
            except RigtuneError as error:
                self.stop(generation)
                updates.append(Update(generation, error))
                continue
            if text:
                updates.append(Update(generation, Text(text)))
            if generation.answer:
                self.stop(generation)
                updates.append(Update(generation, generation.answer))
        return updates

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

    def _next_phase(self) -> Phase:
        """Where both are due they take turns, so that a long prompt does not stop the other answers."""
        due = {generation.phase for generation in self.running}
        if len(due) > 1:
            due.remove(self._last_phase)
        return due.pop()

    def _choose_segments(self, phase: Phase) -> dict[Generation, Segment]:
        """The oldest generations go first."""
        segments = {}
        room = self._runner.capacities[phase]
        for generation in self.running:
            if room and generation.phase is phase:
                segments[generation] = generation.next_segment(room)
                room -= len(segments[generation].tokens)
        return segments

    def _checkpoint_position(self, prompt: list[int], reused: int) -> int | None:
        """Templates rewrite the assistant's turn once it is history, so the next prompt may part where that opens."""
        if not (self._reuses_prefixes and self._runner.plan.recurrences):
            return None
        for position in range(len(prompt) - 1, max(reused, len(prompt) - _TURN_OPENING_TOKENS), -1):
            if self._tokenizer.is_control(prompt[position]):
                return position
        return len(prompt) - 1 or None
