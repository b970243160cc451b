"""What OpenAI's three protocols have in common."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import ClassVar, Literal

import msgspec

from rigtune.engine.generation.logprobs import Logprob
from rigtune.engine.serving.protocols.exchange import Exchange, ServedModel, event, new_id, timings_of
from rigtune.engine.serving.queueing.outputs import Ending, Output, Piece
from rigtune.engine.serving.refusal import ContextFull, Refusal
from rigtune.engine.serving.requests import ChoiceCount, Json, Options
from rigtune.engine.text.formats import Part
from rigtune.engine.text.tokenizer import Tokenizer

_FINISH_REASONS = {"end": "stop", "stop_text": "stop", "calls": "tool_calls", "length": "length", "context": "length"}


def error_body(refusal: Refusal) -> Json:
    kind = "invalid_request_error" if refusal.status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
    error: Json = {"message": refusal.message, "type": kind, "param": refusal.parameter, "code": refusal.code}
    if isinstance(refusal, ContextFull):  # as llama-server adds them
        error |= {"n_prompt_tokens": refusal.prompt_tokens, "n_ctx": refusal.context}
    return {"error": error}


def logprob_entries(logprobs: Iterable[Logprob], tokenizer: Tokenizer) -> list[Json]:
    def entry(logprob: Logprob) -> Json:
        data = tokenizer.bytes_of(logprob.token)
        text = data.decode(errors="replace")
        return {"id": logprob.token, "token": text, "bytes": list(data), "logprob": logprob.logprob}

    return [entry(logprob) | {"top_logprobs": list(map(entry, logprob.alternatives))} for logprob in logprobs]


class TextFormat(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: Json | None = None
    json_schema: Json = {}  # a chat's schema is in here

    def __post_init__(self) -> None:
        if self.json_schema.get("schema") is not None:
            self.schema = msgspec.convert(self.json_schema["schema"], Json)
        if self.type == "json_schema" and self.schema is None:
            raise ValueError("a format of the type json_schema needs a schema")

    @property
    def required_schema(self) -> Json | None:
        if self.type == "text":
            return None
        return {"type": "object"} if self.schema is None else self.schema


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class ChoicesBody(Options, kw_only=True):
    n: ChoiceCount = 1
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    response_format: TextFormat = msgspec.field(default_factory=TextFormat)
    json_schema: Json | None = None  # llama-server's shorter way

    @property
    def required_schema(self) -> Json | None:
        schema = self.response_format.required_schema
        return self.json_schema if schema is None else schema


class ChoicesExchange(Exchange):
    """Chats and text completions differ only in what a choice holds."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    error_body = staticmethod(error_body)

    def __init__(self, body: ChoicesBody, model: ServedModel) -> None:
        self.model = model
        self._streams_usage = body.stream_options.include_usage
        self._head = {
            "id": new_id(self.id_prefix),
            "created": int(time.time()),
            "object": self.chunk_object if body.stream else self.whole_object,
            "model": model.name,
        }
        self.parts: list[list[Part]] = [[] for _ in range(body.n)]
        self._logprobs: list[list[Logprob]] = [[] for _ in range(body.n)]
        self._endings: dict[int, Ending] = {}

    @abstractmethod
    def delta(self, piece: Piece | None) -> Json:
        """The keys that carry a piece in a chunk. It is not yet among `parts`."""

    @abstractmethod
    def content(self, parts: list[Part]) -> Json:
        """The keys that carry a whole choice."""

    @abstractmethod
    def shown_logprobs(self, choice: int, logprobs: Iterable[Logprob]) -> Json: ...

    def opening(self, prompt_tokens: int) -> Iterator[bytes]:
        return iter(())

    def add(self, output: Output) -> Iterator[bytes]:
        piece = output if isinstance(output, Piece) else None
        if isinstance(output, Ending):
            self._endings[output.choice] = output
        if self.request.options.stream:
            chunk = self.chunk(output.choice, self.delta(piece), output.logprobs)
            if isinstance(output, Ending):
                chunk["timings"] = timings_of(output)
            yield event(chunk)
        else:
            self._logprobs[output.choice] += output.logprobs
        if piece:
            self.parts[piece.choice].append(piece.part)

    def closing(self) -> Iterator[bytes]:
        if self._streams_usage:
            yield event(self._head | {"choices": []} | self._totals())
        yield b"data: [DONE]\n\n"

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def failure(self, refusal: Refusal) -> bytes:
        return event(error_body(refusal))

    def whole(self) -> Json:
        choices = [
            self._choice(index, self.content(parts), self._logprobs[index]) for index, parts in enumerate(self.parts)
        ]
        return self._head | {"choices": choices} | self._totals()

    def chunk(self, index: int, delta: Json, logprobs: Iterable[Logprob] = ()) -> Json:
        return self._head | {"choices": [self._choice(index, delta, logprobs)]}

    def _choice(self, index: int, content: Json, logprobs: Iterable[Logprob]) -> Json:
        ending = self._endings.get(index)
        return {
            "index": index,
            **content,
            "logprobs": None if self.request.top_logprobs is None else self.shown_logprobs(index, logprobs),
            "finish_reason": _FINISH_REASONS[ending.reason] if ending else None,
        }

    def _totals(self) -> Json:
        first = self._endings[0].answer
        generated_tokens = sum(ending.answer.generated_tokens for ending in self._endings.values())
        reasoning_tokens = sum(ending.reasoning_tokens for ending in self._endings.values())
        usage = {
            "prompt_tokens": first.prompt_tokens,
            "completion_tokens": generated_tokens,
            "total_tokens": first.prompt_tokens + generated_tokens,
            "prompt_tokens_details": {"cached_tokens": first.reused_tokens},
            "completion_tokens_details": {"reasoning_tokens": reasoning_tokens},
        }
        return {"usage": usage, "timings": timings_of(self._endings[0])}
