"""Anthropic's /v1/messages."""

from collections.abc import Iterator
from http import HTTPStatus

import msgspec

from rigtune.engine.serving.protocols.exchange import Exchange, ServedModel, event, new_id
from rigtune.engine.serving.protocols.messages_input import read_request
from rigtune.engine.serving.queueing.outputs import Ending, Output
from rigtune.engine.serving.refusal import ContextFull, Refusal
from rigtune.engine.serving.requests import Json
from rigtune.engine.text.formats import ToolCall
from rigtune.engine.text.formats.base.conversation import as_object

_STOP_REASONS = {
    "end": "end_turn",
    "stop_text": "stop_sequence",
    "calls": "tool_use",
    "length": "max_tokens",
    "context": "model_context_window_exceeded",
}
_ERROR_TYPES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.NOT_FOUND: "not_found_error",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "request_too_large",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "api_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "overloaded_error",
}
_SIGNATURE = "unsigned"  # some clients leave thinking without one out of the next request


class Messages(Exchange):
    protocol = "messages"

    def __init__(self, fields: Json, model: ServedModel) -> None:
        self.request = read_request(fields)
        self._blocks: list[Json] = []
        self._is_open = False  # the last block
        self._message: Json = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model.name,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
        }

    @staticmethod
    def error_body(refusal: Refusal) -> Json:
        message = refusal.message
        if isinstance(refusal, ContextFull):  # clients look for these words, and read both numbers
            message = f"prompt is too long: {refusal.size} > {refusal.context} maximum. Cut it, or raise --context."
        kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def opening(self, prompt_tokens: int) -> Iterator[bytes]:
        usage = _usage(prompt_tokens, reused_tokens=0, generated_tokens=0)  # the end corrects it
        yield event({"type": "message_start", "message": self._message | {"usage": usage}})

    def add(self, output: Output) -> Iterator[bytes]:
        if isinstance(output, Ending):
            yield from self._end(output)
        elif isinstance(output.part, ToolCall):
            yield from self._call(output.part)
        else:
            yield from self._write("text" if output.part.kind == "content" else "thinking", output.part.text)

    def closing(self) -> Iterator[bytes]:
        yield event({"type": "message_stop"})

    def keep_alive(self) -> bytes:
        return event({"type": "ping"})

    def failure(self, refusal: Refusal) -> bytes:
        return event(self.error_body(refusal))

    def whole(self) -> Json:
        return self._message

    def _write(self, kind: str, text: str) -> Iterator[bytes]:
        if not self._is_open or self._blocks[-1]["type"] != kind:
            block = {"type": kind, kind: ""}
            if kind == "thinking":
                block["signature"] = ""
            yield from self._start_block(block)
        self._blocks[-1][kind] += text
        yield self._delta({"type": f"{kind}_delta", kind: text})

    def _call(self, call: ToolCall) -> Iterator[bytes]:
        yield from self._start_block({"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": {}})
        arguments = as_object(call.arguments)  # the protocol has no place for malformed ones
        self._blocks[-1]["input"] = arguments
        yield self._delta({"type": "input_json_delta", "partial_json": msgspec.json.encode(arguments).decode()})
        yield from self._stop_block()

    def _end(self, ending: Ending) -> Iterator[bytes]:
        yield from self._stop_block()
        reason = _STOP_REASONS[ending.reason]
        stop = {"stop_reason": reason, "stop_sequence": ending.stop_text if reason == "stop_sequence" else None}
        usage = _usage(ending.answer.prompt_tokens, ending.answer.reused_tokens, ending.answer.generated_tokens)
        self._message |= stop | {"usage": usage}
        yield event({"type": "message_delta", "delta": stop, "usage": usage})

    def _start_block(self, block: Json) -> Iterator[bytes]:
        yield from self._stop_block()
        yield event({"type": "content_block_start", "index": len(self._blocks), "content_block": block})
        self._blocks.append(block)
        self._is_open = True

    def _stop_block(self) -> Iterator[bytes]:
        if not self._is_open:
            return
        if self._blocks[-1]["type"] == "thinking":
            self._blocks[-1]["signature"] = _SIGNATURE
            yield self._delta({"type": "signature_delta", "signature": _SIGNATURE})
        yield event({"type": "content_block_stop", "index": len(self._blocks) - 1})
        self._is_open = False

    def _delta(self, delta: Json) -> bytes:
        return event({"type": "content_block_delta", "index": len(self._blocks) - 1, "delta": delta})


def _usage(prompt_tokens: int, reused_tokens: int, generated_tokens: int) -> Json:
    """Clients add up the three counts of input."""
    return {
        "input_tokens": prompt_tokens - reused_tokens,
        "cache_read_input_tokens": reused_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": generated_tokens,
    }
