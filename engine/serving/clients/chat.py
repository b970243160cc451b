"""One turn of a chat with a running server."""

import time
from typing import Any, Literal

import msgspec

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Reasoning, Report, Text
from rigtune.engine.serving.clients.connection import Connection, Fault, UnreachableError


class Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str


class ChatAnswer(msgspec.Struct, kw_only=True):
    """Speeds and counts are the server's own, and None if it gave none. Times are by this clock."""

    text: str
    reasoning: str
    finish_reason: str
    first_token_seconds: float | None
    reasoning_seconds: float | None
    prompt_tokens: int | None
    reused_tokens: int | None
    generated_tokens: int | None
    prompt_tps: float | None
    decode_tps: float | None


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    delta: _Delta = msgspec.field(default_factory=_Delta)
    finish_reason: str | None = None


class _Timings(msgspec.Struct):
    cache_n: int | None = None
    prompt_per_second: float | None = None
    predicted_per_second: float | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] = []
    timings: _Timings | None = None
    usage: _Usage | None = None
    error: Fault | None = None


class _Listener:
    """Gathers a stream, and passes its words on."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._started = time.perf_counter()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._first_seconds: float | None = None
        self._reasoning_seconds: float | None = None
        self._timings = _Timings()
        self._usage = _Usage()
        self._finish_reason: str | None = None

    def hear(self, chunk: _Chunk) -> None:
        if chunk.error:
            raise RigtuneError(f"The server failed: {chunk.error.message[:500]}")
        self._timings = chunk.timings or self._timings
        self._usage = chunk.usage or self._usage
        for choice in chunk.choices:
            self._finish_reason = choice.finish_reason or self._finish_reason
            if choice.delta.reasoning_content:
                self._reasoning_seconds = self._seconds_since_first()
                self._reasoning.append(choice.delta.reasoning_content)
                self._report(Reasoning(choice.delta.reasoning_content))
            if choice.delta.content:
                self._seconds_since_first()
                self._text.append(choice.delta.content)
                self._report(Text(choice.delta.content))

    def answer(self) -> ChatAnswer:
        if self._finish_reason is None:
            raise UnreachableError("The server stopped before the answer's end.")
        return ChatAnswer(
            text="".join(self._text),
            reasoning="".join(self._reasoning),
            finish_reason=self._finish_reason,
            first_token_seconds=self._first_seconds,
            reasoning_seconds=self._reasoning_seconds,
            prompt_tokens=self._usage.prompt_tokens,
            reused_tokens=self._timings.cache_n,
            generated_tokens=self._usage.completion_tokens,
            prompt_tps=self._timings.prompt_per_second,
            decode_tps=self._timings.predicted_per_second,
        )

    def _seconds_since_first(self) -> float:
        seconds = time.perf_counter() - self._started
        if self._first_seconds is None:
            self._first_seconds = seconds
        return seconds - self._first_seconds


def chat(connection: Connection, messages: list[Message], options: dict[str, Any], report: Report) -> ChatAnswer:
    """`options` are more fields of the request, such as `temperature`."""
    body = {"messages": msgspec.to_builtins(messages), "stream": True, "stream_options": {"include_usage": True}}
    listener = _Listener(report)
    for line in connection.lines("/v1/chat/completions", body | options):
        field, _, data = line.partition(b":")
        if field == b"data" and data.strip() != b"[DONE]":
            listener.hear(connection.decode(data, _Chunk))
    return listener.answer()
