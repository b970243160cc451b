"""OpenAI's /v1/responses, without its stored state: each request carries its whole conversation."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rigtune.engine.serving.protocols.exchange import Exchange, ServedModel, event, new_id, timings_of
from rigtune.engine.serving.protocols.openai import error_body, logprob_entries
from rigtune.engine.serving.protocols.responses_input import read_request
from rigtune.engine.serving.queueing.outputs import Ending, Output, Piece
from rigtune.engine.serving.refusal import ContextFull, Refusal
from rigtune.engine.serving.requests import Json
from rigtune.engine.text.formats import ToolCall

# What a response repeats of its request, with the defaults.
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": None,
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}


@dataclass
class _OpenText:
    """A message, or reasoning, that is still being written."""

    is_reasoning: bool
    id: str
    texts: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    @property
    def part_type(self) -> str:
        return "reasoning_text" if self.is_reasoning else "output_text"

    def part(self) -> Json:
        part = {"type": self.part_type, "text": "".join(self.texts)}
        return part if self.is_reasoning else part | {"annotations": [], "logprobs": self.logprobs}

    def item(self, status: str, content: list[Json]) -> Json:
        item = {"id": self.id, "status": status, "content": content}
        if self.is_reasoning:
            return item | {"type": "reasoning", "summary": []}
        return item | {"type": "message", "role": "assistant"}


class Responses(Exchange):
    protocol = "responses"
    error_body = staticmethod(error_body)

    def __init__(self, fields: Json, model: ServedModel) -> None:
        self.model = model
        self.request, self._namespaced = read_request(fields)
        self._items: list[Json] = []  # that are done
        self._open: _OpenText | None = None
        self._sequence_numbers = itertools.count()
        self._response: Json = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model.name,
            "status": "in_progress",
            "output": self._items,
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
        } | {name: fields.get(name, default) for name, default in _ECHOED.items()}

    def opening(self, prompt_tokens: int) -> Iterator[bytes]:
        yield self._event("created", response=self._response)
        yield self._event("in_progress", response=self._response)

    def add(self, output: Output) -> Iterator[bytes]:
        if isinstance(output, Ending):
            yield from self._end(output)
        elif isinstance(output.part, ToolCall):
            yield from self._close_text("completed")
            yield from self._call(output.part)
        else:
            yield from self._write(output, output.part.text, output.part.kind != "content")

    def closing(self) -> Iterator[bytes]:
        yield self._event(self._response["status"], response=self._response)

    def keep_alive(self) -> bytes:
        """Codex's timer waits for events, and a comment is none."""
        return self._event("in_progress", response=self._response)

    def failure(self, refusal: Refusal) -> bytes:
        error = {"code": refusal.code or "server_error", "message": refusal.message}
        return self._event("failed", response=self._response | {"status": "failed", "error": error})

    def refuses_in_stream(self, refusal: Refusal) -> bool:
        return isinstance(refusal, ContextFull)

    def whole(self) -> Json:
        return self._response

    def _write(self, piece: Piece, text: str, is_reasoning: bool) -> Iterator[bytes]:
        if self._open and self._open.is_reasoning != is_reasoning:
            yield from self._close_text("completed")
        if not self._open:
            self._open = _OpenText(is_reasoning, new_id("rs_" if is_reasoning else "msg_"))
            yield self._item_event("output_item.added", item=self._open.item("in_progress", []))
            yield self._text_event(self._open, "content_part.added", part=self._open.part())
        logprobs = logprob_entries(piece.logprobs, self.model.tokenizer)
        self._open.texts.append(text)
        self._open.logprobs += logprobs
        yield self._text_event(self._open, f"{self._open.part_type}.delta", delta=text, logprobs=logprobs)

    def _close_text(self, status: str) -> Iterator[bytes]:
        if self._open:
            part = self._open.part()
            logprobs = self._open.logprobs
            yield self._text_event(self._open, f"{self._open.part_type}.done", text=part["text"], logprobs=logprobs)
            yield self._text_event(self._open, "content_part.done", part=part)
            yield self._finish_item(self._open.item(status, [part]))
            self._open = None

    def _call(self, call: ToolCall) -> Iterator[bytes]:
        item_id = new_id("fc_")
        item = {"type": "function_call", "id": item_id, "call_id": new_id("call_"), "name": call.name}
        if call.name in self._namespaced:
            item["namespace"], item["name"] = self._namespaced[call.name]
        yield self._item_event("output_item.added", item=item | {"status": "in_progress", "arguments": ""})
        yield self._item_event("function_call_arguments.delta", item_id=item_id, delta=call.arguments)
        done = {"item_id": item_id, "name": item["name"], "arguments": call.arguments}
        yield self._item_event("function_call_arguments.done", **done)
        yield self._finish_item(item | {"status": "completed", "arguments": call.arguments})

    def _end(self, ending: Ending) -> Iterator[bytes]:
        answer = ending.answer
        status = "incomplete" if ending.reason in ("length", "context") else "completed"
        yield from self._close_text(status)
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._response["status"] = status
        self._response["timings"] = timings_of(ending)
        self._response["usage"] = {
            "input_tokens": answer.prompt_tokens,
            "input_tokens_details": {"cached_tokens": answer.reused_tokens, "cache_write_tokens": 0},
            "output_tokens": answer.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": ending.reasoning_tokens},
            "total_tokens": answer.prompt_tokens + answer.generated_tokens,
        }

    def _finish_item(self, item: Json) -> bytes:
        done = self._item_event("output_item.done", item=item)
        self._items.append(item)
        return done

    def _text_event(self, open_text: _OpenText, name: str, **keys: object) -> bytes:
        return self._item_event(name, item_id=open_text.id, content_index=0, **keys)

    def _item_event(self, name: str, /, **keys: object) -> bytes:
        return self._event(name, output_index=len(self._items), **keys)

    def _event(self, name: str, /, **keys: object) -> bytes:
        return event({"type": f"response.{name}", "sequence_number": next(self._sequence_numbers), **keys})
