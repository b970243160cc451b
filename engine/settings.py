"""The engine's settings, each declared once. Flags, form fields and profiles derive from these declarations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from rigtune.engine.errors import InputError, suggestion
from rigtune.engine.idlist import format_ids, parse_ids

CORE_SETS = ("physical", "smt", "performance")
PLACEMENTS = ("first-touch", "interleave", "mirror", "row-split")
MIRROR_SCOPES = ("node", "socket")
MAX_THREADS = 1024
MAX_BATCH = 8192
MAX_CONTEXT = 2**22


@dataclass(frozen=True)
class Declaration:
    label: str
    help: str
    metavar: str
    parse: Callable[[object], object]  # takes a value or its text; raises ValueError with what is expected


def _count(limit: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= limit):
            raise ValueError(f"Give a whole number from 1 to {limit}.")
        return int(text)

    return parse


def _choice(choices: tuple[str, ...]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower().replace("_", "-")
        if word not in choices:
            raise ValueError(suggestion(word, choices))
        return word

    return parse


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("on", "true", "off", "false"):
        raise ValueError("Give on or off.")
    return word in ("on", "true")


def _ids(value: object) -> str:
    try:
        ids = parse_ids(",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
    except ValueError as error:
        raise ValueError(f"{error}.") from error
    if not ids:
        raise ValueError("Give a list such as 0-3,8.")
    return format_ids(ids)


def _cores(value: object) -> str:
    return _choice(CORE_SETS)(value) if str(value).strip()[:1].isalpha() else _ids(value)


def _setting(default: object, label: str, help: str, metavar: str, parse: Callable[[object], object]) -> Any:
    return field(default=default, metadata={"declaration": Declaration(label, help, metavar, parse)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to run a model. None leaves the choice to the engine."""

    threads: int | None = _setting(
        None, "Decode threads", "Threads that generate tokens. Default: one per chosen CPU.", "N", _count(MAX_THREADS)
    )
    batch_threads: int | None = _setting(
        None, "Prompt threads", "Threads that process prompts. Default: as --threads.", "N", _count(MAX_THREADS)
    )
    cores: str = _setting(
        "physical", "Cores", "The CPUs that threads are pinned to.", "|".join((*CORE_SETS, "LIST")), _cores
    )
    placement: str = _setting(
        "first-touch", "Placement", "Which nodes hold the weights.", "|".join(PLACEMENTS), _choice(PLACEMENTS)
    )
    mirror_scope: str = _setting(
        "node", "Mirror scope", "What gets a copy in a mirror.", "|".join(MIRROR_SCOPES), _choice(MIRROR_SCOPES)
    )
    nodes: str | None = _setting(None, "Nodes", "NUMA nodes to use. Default: all that have CPUs.", "LIST", _ids)
    huge_pages: bool = _setting(True, "Huge pages", "Ask for transparent huge pages.", "on|off", _switch)
    batch: int = _setting(512, "Batch", "Prompt tokens evaluated together.", "N", _count(MAX_BATCH))
    context: int | None = _setting(
        None, "Context", "Tokens the KV cache holds. Default: 4096, at most the model's.", "N", _count(MAX_CONTEXT)
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None and setting.default is None:
                continue
            try:
                object.__setattr__(self, setting.name, DECLARATIONS[setting.name].parse(value))
            except ValueError as error:
                raise InputError(f"The setting {setting.name} cannot be {str(value)[:60]!r}. {error}") from error


DECLARATIONS: dict[str, Declaration] = {setting.name: setting.metadata["declaration"] for setting in fields(Settings)}


def settings_from(values: Mapping[str, Any]) -> Settings:
    """Build settings from a table that a person may have typed."""
    named = {key.replace("-", "_"): value for key, value in values.items()}
    if len(named) < len(values):
        raise InputError("A setting is given twice, once with - and once with _. Remove one.")
    for name in named:
        if name not in DECLARATIONS:
            raise InputError(f"There is no setting {name!r}. {suggestion(name, DECLARATIONS)}")
    return Settings(**named)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def text_of(value: object) -> str:
    """Return a setting's value as it is shown."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return "auto" if value is None else str(value)


def differences(before: Settings, after: Settings) -> list[str]:
    return [name for name in DECLARATIONS if getattr(before, name) != getattr(after, name)]
