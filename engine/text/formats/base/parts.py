"""What an answer is made of, once its markup is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class Words:
    kind: Literal["content", "reasoning_content"]
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON


Part = Words | ToolCall
Schema = dict[str, Any]
Schemas = dict[str, Schema]  # of each tool's parameters, by its name


class Reader(Protocol):
    """Parts an answer as it arrives. However the text is cut, the parts join to the same."""

    def feed(self, text: str, final: bool) -> Iterator[Part]: ...


class PlainReader:
    def feed(self, text: str, final: bool) -> Iterator[Part]:
        if text:
            yield Words("content", text)
