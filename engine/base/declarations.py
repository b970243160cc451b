"""Settings as data: how one is declared, read from what a person typed, and shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar

from rigtune.engine.base.errors import InputError, suggestion
from rigtune.engine.base.idlist import format_ids, parse_ids

Parse = Callable[[object], object]  # takes a value or its text; raises ValueError with what is expected


@dataclass(frozen=True)
class Declaration:
    label: str
    help: str
    metavar: str
    parse: Parse


def setting(default: object, label: str, help: str, metavar: str, parse: Parse) -> Any:
    return field(default=default, metadata={"declaration": Declaration(label, help, metavar, parse)})


def declarations_of(kind: Any) -> Mapping[str, Declaration]:
    return _declarations_of(kind)


@cache  # every setting of every trial that is read looks itself up
def _declarations_of(kind: Any) -> dict[str, Declaration]:
    return {declared.name: declared.metadata["declaration"] for declared in fields(kind)}


@dataclass(frozen=True)
class Declared:
    """The base of a back end's settings."""

    def __post_init__(self) -> None:
        for name, declared in declarations_of(type(self)).items():
            value = getattr(self, name)
            if value is None and getattr(type(self), name) is None:
                continue
            try:
                object.__setattr__(self, name, declared.parse(value))
            except ValueError as error:
                raise InputError(f"The setting {name} cannot be {str(value)[:60]!r}. {error}") from error


D = TypeVar("D", bound=Declared)


def settings_from(kind: type[D], values: Mapping[str, Any]) -> D:
    """Build settings from a table that a person may have typed."""
    named = {key.replace("-", "_"): value for key, value in values.items()}
    if len(named) < len(values):
        raise InputError("A setting is given twice, once with - and once with _. Remove one.")
    for name in named:
        if name not in declarations_of(kind):
            raise InputError(f"There is no setting {name!r}. {suggestion(name, declarations_of(kind))}")
    return kind(**named)


def count(most: int, least: int = 1) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
            raise ValueError(f"Give a whole number from {least} to {most}.")
        return int(text)

    return parse


def choice(choices: tuple[str, ...]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = (text_of(value) if isinstance(value, bool) else str(value)).strip().lower().replace("_", "-")
        for known in choices:
            if known.replace("_", "-") == word:
                return known
        raise ValueError(suggestion(word, choices))

    return parse


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("on", "true", "off", "false"):
        raise ValueError("Give on or off.")
    return word in ("on", "true")


def ids(value: object) -> str:
    try:
        numbers = parse_ids(",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
    except ValueError as error:
        raise ValueError(f"{error}.") from error
    if not numbers:
        raise ValueError("Give a list such as 0-3,8.")
    return format_ids(numbers)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def text_of(value: object) -> str:
    """Return a setting's value as it is shown."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return "auto" if value is None else str(value)


def differences(before: Declared, after: Declared) -> list[str]:
    """Between back ends, every setting of the second that is not at its default."""
    origin = before if type(before) is type(after) else type(after)
    return [name for name in declarations_of(type(after)) if getattr(origin, name) != getattr(after, name)]
