"""A chat with a server. It outlives the server, so that a crash loses nothing of it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from rigtune.engine.base.events import RequestStatus
from rigtune.engine.serving.clients.chat import ChatAnswer, Message


class TurnState(Enum):
    QUEUED = auto()  # until the server is up
    ASKED = auto()
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()


@dataclass(eq=False)
class Turn:
    question: str
    state: TurnState = TurnState.QUEUED
    reasoning: str = ""
    text: str = ""
    progress: RequestStatus | None = None  # as the server last listed it
    answer: ChatAnswer | None = None  # with its figures, once it is whole
    error: str = ""

    @property
    def is_open(self) -> bool:
        return self.state in (TurnState.QUEUED, TurnState.ASKED)

    @property
    def decode_tps(self) -> float | None:
        figures = self.answer or self.progress
        return figures.decode_tps if figures else None

    def finish(self, answer: ChatAnswer) -> None:
        self.state = TurnState.DONE
        self.answer = answer

    def fail(self, error: str) -> None:
        self.state = TurnState.FAILED
        self.error = error

    def thought_title(self) -> str:
        if self.answer and self.answer.reasoning_seconds is not None:
            return f"Thought for {self.answer.reasoning_seconds:.1f} s"
        return "Thinking…" if self.is_open and not self.text else "Reasoning"

    def remark(self) -> str:
        """What stands under the answer, beside its speed."""
        match self.state:
            case TurnState.QUEUED:
                return "Waiting for the server…"
            case TurnState.ASKED:
                return self._activity()
            case TurnState.STOPPED:
                return "Stopped"
        return "  ·  ".join(_figures(self.answer)) if self.answer else ""

    def _activity(self) -> str:
        progress = self.progress
        if progress and progress.generated_tokens:
            return f"{progress.generated_tokens:,} tokens so far"
        if self.text or self.reasoning:
            return "Writing…"
        if progress and progress.state == "waiting":
            return "Waiting for its turn…"
        return "Reading the prompt…"


def _figures(answer: ChatAnswer) -> list[str]:
    figures = []
    if answer.finish_reason == "length":
        figures.append("Cut off at the limit")
    if answer.generated_tokens is not None:
        figures.append(f"{answer.generated_tokens:,} token{'' if answer.generated_tokens == 1 else 's'}")
    if answer.first_token_seconds is not None:
        figures.append(f"first in {answer.first_token_seconds:.1f} s")
    if answer.prompt_tokens and answer.reused_tokens is not None:
        figures.append(f"{answer.reused_tokens / answer.prompt_tokens:.0%} reused")
    return figures


@dataclass
class ChatOptions:
    system: str = ""
    temperature: float | None = None  # None: the server's
    thinks: bool = True

    def flags(self) -> list[str]:
        flags = [] if self.thinks else ["--no-thinking"]
        if self.temperature is not None:
            flags.append(f"--temperature={self.temperature:g}")
        return flags


@dataclass
class Chat:
    turns: list[Turn] = field(default_factory=list)
    options: ChatOptions = field(default_factory=ChatOptions)

    @property
    def open_turn(self) -> Turn | None:
        return self.turns[-1] if self.turns and self.turns[-1].is_open else None

    def messages(self) -> list[Message]:
        """What to send for the last turn. One that got no words is left out, since the sides must alternate."""
        messages = [Message("system", self.options.system)] if self.options.system.strip() else []
        for turn in self.turns[:-1]:
            if turn.text:
                messages += [Message("user", turn.question), Message("assistant", turn.text)]
        return [*messages, Message("user", self.turns[-1].question)]
