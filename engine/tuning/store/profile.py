"""Profiles: tuned settings, what they were tuned for, and the measurements behind them."""

import sys
import tomllib
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from rigtune.engine.base.declarations import declarations_of
from rigtune.engine.base.errors import InputError, suggestion
from rigtune.engine.base.files import data_directory, plain_data
from rigtune.engine.machine.allocation import Allocation
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.results import SETTINGS_OF, BackendName, Outcome, typed_settings

FORMAT = 2  # which adds keys to [llama] and memory policies, so a file of format 1 is read as it is
_FORMAT_1_CONTEXT = 4096  # the embedded engine's default when that format was written
# Settings that format 1 lacks are left out at their defaults, so that such a profile is written as it was read.
_UNWRITTEN = (("kv_type", "auto"), ("gpu_layers", "0"), ("stream_from", "auto"))
MAX_PROFILE_BYTES = 4 * 2**20


class ModelIdentity(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    fingerprint: str
    path: str | None = None  # None for the built-in model
    synthetic: bool = False


class MachineIdentity(msgspec.Struct, forbid_unknown_fields=True):
    description: str
    fingerprint: str
    allocation: Allocation | None = None


class Profile(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    backend: BackendName = "embedded"
    evict: bool = False  # the result depends on the model being dropped from the page cache first
    settings: Any = {}
    llama: LlamaCommand | None = None
    model: ModelIdentity | None = None
    machine: MachineIdentity | None = None
    measurements: Outcome | None = None

    def __post_init__(self) -> None:
        self.settings = typed_settings(self.backend, self.settings)

    def settings_as_run(self, trained_context: int | None = None) -> Any:
        """Its settings, with the context that was the default when it was written."""
        if self.format > 1 or self.backend != "embedded" or self.settings.context:
            return self.settings
        return replace(self.settings, context=min(_FORMAT_1_CONTEXT, trained_context or _FORMAT_1_CONTEXT))

    @property
    def tuned_build(self) -> str:
        """Older profiles name only llama.cpp's."""
        if self.measurements and self.measurements.build:
            return self.measurements.build
        return f"llama.cpp {self.llama.build}" if self.llama else "an earlier Rigtune"


def saved_profile_path(model_fingerprint: str, machine_fingerprint: str, backend: BackendName = "embedded") -> Path:
    """Where `tune` leaves a profile and `run` looks for one."""
    suffix = "" if backend == "embedded" else f"-{backend}"
    return data_directory() / "profiles" / f"{model_fingerprint}-{machine_fingerprint}{suffix}.toml"


def profile_text(profile: Profile) -> str:
    return tomli_w.dumps(_without_blanks(plain_data(profile)))


def _without_blanks(value: Any) -> Any:
    """TOML has no null: a missing key stands for one."""
    if isinstance(value, dict):
        is_embedded = value.keys() == declarations_of(SETTINGS_OF["embedded"]).keys()  # llama.cpp's have no defaults
        written = [pair for pair in value.items() if not (is_embedded and pair in _UNWRITTEN)]
        return {key: _without_blanks(item) for key, item in written if item not in (None, {}, [])}
    return [_without_blanks(item) for item in value] if isinstance(value, list | tuple) else value


def read_profile(path: Path) -> Profile:
    table = _read_table(path)
    for key in table:
        if key not in Profile.__struct_fields__:
            is_setting = any(key.replace("-", "_") in declarations_of(kind) for kind in SETTINGS_OF.values())
            advice = "Move it under [settings]." if is_setting else suggestion(key, Profile.__struct_fields__)
            raise InputError(f"The profile {path} has an unknown key {key!r}. {advice}")
    if "format" not in table:
        raise InputError(f"{path} is not a profile: it lacks the line `format = {FORMAT}`. Make one with rigtune tune.")
    if not isinstance(table["format"], int):
        raise InputError(f"The format of {path} is not a whole number. Write `format = {FORMAT}`, without quotes.")
    if not 1 <= table["format"] <= FORMAT:
        raise InputError(f"{path} has format {table['format']}, and this Rigtune reads 1 to {FORMAT}. Upgrade Rigtune.")
    try:
        for name, kind in (("llama", LlamaCommand), ("model", ModelIdentity), ("machine", MachineIdentity)):
            for key in msgspec.convert(table.get(name, {}), dict[str, Any]).keys() - kind.__struct_fields__:
                raise InputError(f"[{name}] has an unknown key {key!r}. {suggestion(key, kind.__struct_fields__)}")
        profile = msgspec.convert(table, Profile)
        if profile.llama:
            profile.llama.check()
        return profile
    except InputError as error:
        raise InputError(f"In the profile {path}: {error}") from error
    except msgspec.ValidationError as error:
        raise InputError(f"The profile {path} is malformed: {error}. Correct it, or tune again.") from error


def _read_table(path: Path) -> dict[str, Any]:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_PROFILE_BYTES + 1)
        if len(content) > MAX_PROFILE_BYTES:
            raise InputError(f"{path} is too large to be a profile. Give the .toml file that rigtune tune wrote.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the profile {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Give a .toml profile, saved as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"The profile {path} is not valid TOML: {error}. Correct it, or tune again.") from error
