"""What differs between starting a command here and starting it elsewhere."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Invocation:
    words: list[str]
    input_bytes: bytes
    stops_with_input: bool  # its input is held open, and closing that is how it is stopped


class Transport(Protocol):
    name: str  # empty for this machine

    def invocation(self, arguments: list[str], input_text: str, sudo_password: str | None) -> Invocation: ...

    def explain(self, title: str, status: int | None, message: str) -> str:
        """Say why a command gave no result. `status` is None if it was killed, and `message` is its own, if any."""
