"""What the engine sends back for a request, in no protocol's shape."""

from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from rigtune.engine.generation.answers import Answer
from rigtune.engine.generation.logprobs import Logprob
from rigtune.engine.text.formats import Part, Words

# An end token, a stop text, an end after tool calls, the request's limit, or a full context.
EndReason = Literal["end", "stop_text", "calls", "length", "context"]


@dataclass(frozen=True)
class Piece:
    choice: int
    part: Part
    logprobs: tuple[Logprob, ...] = ()  # of the tokens since the choice's previous piece


@dataclass(frozen=True)
class Ending:
    choice: int
    reason: EndReason
    answer: Answer
    stop_text: str | None = None
    reasoning_tokens: int = 0
    logprobs: tuple[Logprob, ...] = ()  # of the tokens after the last piece
    drafted_tokens: int = 0
    accepted_tokens: int = 0


Output = Piece | Ending


def joined(outputs: list[Output]) -> list[Output]:
    """Join each choice's neighbouring words of one kind."""

    def kind_of(output: Output) -> object:
        if isinstance(output, Piece) and isinstance(output.part, Words):
            return output.choice, output.part.kind
        return id(output)

    return [_join(list(run)) for _, run in groupby(sorted(outputs, key=lambda output: output.choice), kind_of)]


def _join(run: list[Output]) -> Output:
    pieces = [output for output in run if isinstance(output, Piece)]
    words = [piece.part for piece in pieces if isinstance(piece.part, Words)]
    if not words:
        return run[0]
    logprobs = tuple(logprob for piece in pieces for logprob in piece.logprobs)
    return Piece(run[0].choice, Words(words[0].kind, "".join(part.text for part in words)), logprobs)
