"""One of a request's answers, read as it is written. Only the engine's thread changes it."""

from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.logprobs import Logprob
from rigtune.engine.serving.queueing.outputs import Ending, EndReason, Output, Piece
from rigtune.engine.text.formats import Reader, ToolCall


class Choice:
    def __init__(self, index: int, question: Question, reader: Reader, ends_at_a_call: bool) -> None:
        self.question = question
        self.generation: Generation | None = None  # while it runs
        self.answer: Answer | None = None  # once it has ended
        self.read_tokens = 0  # of the prompt, after its latest batch
        self._index = index
        self._reader = reader
        self._ends_at_a_call = ends_at_a_call
        self._has_called = False
        self._reasoning_tokens = 0
        self._given_logprobs = 0

    @property
    def is_complete(self) -> bool:
        """The client wants nothing more, though the model might go on."""
        return self._ends_at_a_call and self._has_called

    def answer_so_far(self) -> Answer | None:
        generation = self.generation
        return generation.answer_so_far() if generation else self.answer

    def read(self, generation: Generation, text: str, final: bool = False) -> list[Output]:
        pieces: list[Output] = []
        for part in self._reader.feed(text, final):
            if self.is_complete:
                break
            if isinstance(part, ToolCall):
                self._has_called = True
            elif part.kind == "reasoning_content":
                self._reasoning_tokens = len(generation.tokens) - len(self.question.prompt)
            pieces.append(Piece(self._index, part, self._new_logprobs(generation)))
        return pieces

    def end(self, generation: Generation, answer: Answer) -> list[Output]:
        pieces = self.read(generation, "", final=True)
        reason = self._reason(generation, answer)
        logprobs = self._new_logprobs(generation)
        ending = Ending(
            self._index,
            reason,
            answer,
            generation.stop_text,
            self._reasoning_tokens,
            logprobs,
            generation.drafted_tokens,
            generation.accepted_tokens,
        )
        return [*pieces, ending]

    def _reason(self, generation: Generation, answer: Answer) -> EndReason:
        if answer.finish_reason != "stop" and not self.is_complete:
            return answer.finish_reason
        if self._has_called:
            return "calls"
        return "end" if generation.stop_text is None else "stop_text"

    def _new_logprobs(self, generation: Generation) -> tuple[Logprob, ...]:
        logprobs = generation.logprobs[self._given_logprobs :]
        self._given_logprobs += len(logprobs)
        return tuple(logprobs)
