"""What the server needs of a protocol."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from rigtune.engine.base.events import ProtocolName
from rigtune.engine.serving.queueing.outputs import Ending, Output
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.requests import Json, Request
from rigtune.engine.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class ServedModel:
    name: str
    tokenizer: Tokenizer


class Exchange(ABC):
    """One request and its reply. A whole reply is made as a streamed one is, and its events are dropped."""

    protocol: ClassVar[ProtocolName]
    request: Request

    @abstractmethod
    def __init__(self, fields: Json, model: ServedModel) -> None:
        """Read the fields into `request`. Those that are malformed raise ValueError."""

    @staticmethod
    @abstractmethod
    def error_body(refusal: Refusal) -> Json: ...

    @abstractmethod
    def opening(self, prompt_tokens: int) -> Iterator[bytes]: ...

    @abstractmethod
    def add(self, output: Output) -> Iterator[bytes]: ...

    @abstractmethod
    def closing(self) -> Iterator[bytes]: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def failure(self, refusal: Refusal) -> bytes:
        """The last event of a stream that has gone wrong."""

    @abstractmethod
    def whole(self) -> Json:
        """The reply, once it is closed."""

    def refuses_in_stream(self, refusal: Refusal) -> bool:
        """Whether clients know this refusal only as a stream's failure, and not by an HTTP status."""
        return False


def event(data: Json) -> bytes:
    """A server-sent event, named by its type if it has one."""
    name = f"event: {data['type']}\n".encode() if "type" in data else b""
    return name + b"data: " + msgspec.json.encode(data) + b"\n\n"


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def timings_of(ending: Ending) -> Json:
    """As llama-server gives them."""
    answer = ending.answer
    timings = {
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
    if ending.drafted_tokens:
        timings |= {"draft_n": ending.drafted_tokens, "draft_n_accepted": ending.accepted_tokens}
    return timings
