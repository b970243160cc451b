"""Answers in the shapes of OpenAI's API, with llama-server's `timings`."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from rigtune.engine.generation.answers import Answer
from rigtune.engine.serving.requests import Chat, GenerationRequest
from rigtune.engine.text.formats import Part, Reader, ToolCall

Json = dict[str, Any]


class Reply:
    def __init__(self, request: GenerationRequest, markup: Reader, model_name: str) -> None:
        self._request = request
        self._markup = markup
        self._chat = isinstance(request, Chat)
        self._ends_with_a_call = isinstance(request, Chat) and not request.parallel_tool_calls
        self._calls = 0
        prefix = "chatcmpl" if self._chat else "cmpl"
        self._head = {
            "id": f"{prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "object": _object_name(request),
            "model": model_name,
        }

    def whole(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        for part in self._parts(answer.text, final=True):
            if isinstance(part, ToolCall):
                message.setdefault("tool_calls", []).append(self._call(part))
            else:
                message[part.kind] = message.get(part.kind, "") + part.text
        if self._calls:
            message["content"] = message["content"] or None
        return self._choice(message, self._reason(answer)) | {"usage": _usage(answer), "timings": _timings(answer)}

    def opening(self) -> Iterator[Json]:
        if self._chat:
            yield self._choice({"role": "assistant", "content": ""})

    def chunks(self, text: str, final: bool = False) -> Iterator[Json]:
        return (self._choice(self._delta(part)) for part in self._parts(text, final))

    def closing(self, answer: Answer) -> Iterator[Json]:
        yield from self.chunks("", final=True)
        yield self._choice({}, self._reason(answer)) | {"timings": _timings(answer)}
        if self._request.stream_options.include_usage:
            yield self._head | {"choices": [], "usage": _usage(answer), "timings": _timings(answer)}

    @property
    def _has_ended(self) -> bool:
        return self._ends_with_a_call and self._calls > 0

    def _parts(self, text: str, final: bool) -> Iterator[Part]:
        for part in self._markup.feed(text, final):
            if not self._has_ended:
                yield part

    def _delta(self, part: Part) -> Json:
        if isinstance(part, ToolCall):
            index = self._calls
            return {"tool_calls": [{"index": index} | self._call(part)]}
        return {part.kind: part.text}

    def _call(self, call: ToolCall) -> Json:
        self._calls += 1
        function = {"name": call.name, "arguments": call.arguments}
        return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}

    def _reason(self, answer: Answer) -> str:
        if answer.finish_reason != "stop" and not self._has_ended:
            return "length"
        return "tool_calls" if self._calls else "stop"

    def _choice(self, message: Json, reason: str | None = None) -> Json:
        key = "delta" if self._request.stream else "message"
        words = {key: message} if self._chat else {"text": message.get("content", "")}
        return self._head | {"choices": [{"index": 0, **words, "logprobs": None, "finish_reason": reason}]}


def _object_name(request: GenerationRequest) -> str:
    if not isinstance(request, Chat):
        return "text_completion"
    return "chat.completion.chunk" if request.stream else "chat.completion"


def _usage(answer: Answer) -> Json:
    return {
        "prompt_tokens": answer.prompt_tokens,
        "completion_tokens": answer.generated_tokens,
        "total_tokens": answer.prompt_tokens + answer.generated_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.reused_tokens},
    }


def _timings(answer: Answer) -> Json:
    return {
        "cache_n": answer.reused_tokens,
        "prompt_n": answer.prompt_tokens - answer.reused_tokens,
        "prompt_ms": 1000 * answer.prompt_seconds,
        "prompt_per_token_ms": 1000 / answer.prompt_tps,
        "prompt_per_second": answer.prompt_tps,
        "predicted_n": answer.generated_tokens,
        "predicted_ms": 1000 * answer.decode_seconds,
        "predicted_per_token_ms": 1000 / answer.decode_tps if answer.decode_tps else None,
        "predicted_per_second": answer.decode_tps,
    }
