"""Answers in the shapes of OpenAI's API, with llama-server's `timings`."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from rigtune.engine.runtime.generation import Answer
from rigtune.engine.serving.markup import Markup, Part, ToolCall
from rigtune.engine.serving.requests import Chat, Request

Json = dict[str, Any]


class Reply:
    def __init__(self, request: Request, markup: Markup, model_name: str) -> None:
        self._request, self._markup, self._chat, self._calls = request, markup, isinstance(request, Chat), 0
        number = secrets.token_hex(12)
        self._head = {"id": f"chatcmpl-{number}" if self._chat else f"cmpl-{number}", "created": int(time.time())}
        kind = "chat.completion" + ".chunk" * request.stream if self._chat else "text_completion"
        self._head |= {"object": kind, "model": model_name}

    def whole(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        for part in self._markup.feed(answer.text, final=True):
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
        return (self._choice(self._delta(part)) for part in self._markup.feed(text, final))

    def closing(self, answer: Answer) -> Iterator[Json]:
        yield from self.chunks("", final=True)
        yield self._choice({}, self._reason(answer)) | {"timings": _timings(answer)}
        if self._request.stream_options.include_usage:
            yield self._head | {"choices": [], "usage": _usage(answer), "timings": _timings(answer)}

    def _delta(self, part: Part) -> Json:
        if isinstance(part, ToolCall):
            return {"tool_calls": [{"index": self._calls} | self._call(part)]}
        return {part.kind: part.text}

    def _call(self, call: ToolCall) -> Json:
        self._calls += 1
        function = {"name": call.name, "arguments": call.arguments}
        return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}

    def _reason(self, answer: Answer) -> str:
        return "length" if answer.finish_reason != "stop" else "tool_calls" if self._calls else "stop"

    def _choice(self, message: Json, reason: str | None = None) -> Json:
        key = "delta" if self._request.stream else "message"
        words = {key: message} if self._chat else {"text": message.get("content", "")}
        return self._head | {"choices": [{"index": 0, **words, "logprobs": None, "finish_reason": reason}]}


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
        "predicted_per_token_ms": answer.decode_tps and 1000 / answer.decode_tps,
        "predicted_per_second": answer.decode_tps,
    }
