"""A command that a person could type, with what it gives back and what it may run beside."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from rigtune.engine.base.events import Event

R = TypeVar("R")


class Lane(Enum):
    MEASURING = auto()  # waits for other measurements and for a server, so that none distorts another
    SERVING = auto()  # likewise, and lasts until it is stopped
    READING = auto()  # runs at any time; the footer shows it once it reports progress, as a download does
    WATCHING = auto()  # runs at any time until it is stopped, and the footer never shows it

    @property
    def is_exclusive(self) -> bool:
        return self in (Lane.MEASURING, Lane.SERVING)


@dataclass(frozen=True)
class Command(Generic[R]):
    title: str  # what it is doing, such as "Measuring bandwidth"
    arguments: Sequence[str]  # after `rigtune`, and without --json
    result: type[R]
    lane: Lane = Lane.READING
    events: Sequence[type[Event]] = ()  # those wanted beside Progress and Notice
    input_text: str = ""  # for secrets and documents, since other users can read arguments

    @property
    def json_arguments(self) -> list[str]:
        name, *rest = self.arguments
        return [name, "--json", *rest]
