"""A profile's server start, with what only a launcher needs: the address, keys and warm-up."""

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from rigtune.engine.base.declarations import differences, flag_of, text_of
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.settings import Settings
from rigtune.engine.model.file import shard_names
from rigtune.engine.tuning.llama.command import Option, required
from rigtune.engine.tuning.llama.start import LOOPBACK_OF, ServerStart, start_of
from rigtune.engine.tuning.store.profile import Profile

_HUB = "hf:"


@dataclass(frozen=True)
class Launch:
    name: str  # of the model, in letters, digits, dots and dashes
    start: ServerStart
    host: str = "127.0.0.1"
    port: int = 8080
    secrets: dict[str, str] = field(default_factory=dict)
    evicted: list[str] = field(default_factory=list)  # files to drop from the page cache, before a warm-up
    remarks: list[str] = field(default_factory=list)

    @property
    def secret_flags(self) -> dict[str, str]:
        return {flag: variable for flag, variable in self.secrets.items() if flag.startswith("-")}

    @property
    def secret_variables(self) -> list[str]:
        return list(dict.fromkeys(self.secrets.values()))

    def evictions(self) -> list[list[str]]:
        return [["dd", f"if={path}", "iflag=nocache", "count=0", "status=none"] for path in self.evicted]

    def url(self, host: str, port: str) -> str:
        """Where the server is reached from its own machine."""
        host = LOOPBACK_OF.get(host, host)
        address = f"[{host}]" if ":" in host else host
        scheme = "https" if self.start.value_of("--ssl-cert-file") else "http"
        return f"{scheme}://{address}:{port}{self.start.value_of('--api-prefix') or ''}"


def launch_of(profile: Profile) -> Launch:
    if not profile.model:
        raise InputError("The profile names no model. Add [model] with its name, fingerprint and path, or tune again.")
    name = re.sub(r"[^A-Za-z0-9.]+", "-", profile.model.name).strip("-.")[:60] or "model"
    remarks = [f"{profile.model.name}, on {profile.backend}. Written by Rigtune, and not run in this form."]
    if profile.measurements:
        remarks.append(profile.measurements.headline())
    if profile.backend == "embedded":
        program = [*own_program(), "serve", *_model_arguments(profile)]
        return Launch(name, ServerStart(program, _flags(profile)), remarks=remarks)

    command = required(profile.llama)
    path = model_path(profile)
    if not path:
        raise InputError("The profile's model is the built-in one, which is not for serving. Tune a real model.")
    if path.startswith(_HUB):
        raise InputError(f"llama-server needs a file, and the profile's model is {path}. Put the file's path there.")
    if command.secrets:
        remarks.append(f"Keys are not stored. Set {', '.join(dict.fromkeys(command.secrets.values()))} yourself.")
    return Launch(
        name=name,
        start=start_of(command, profile.settings, path),
        host=command.host,
        port=command.port,
        secrets=command.secrets,
        evicted=shard_paths(path) if profile.evict else [],
        remarks=remarks,
    )


def model_path(profile: Profile) -> str | None:
    """The file that a trial of this profile would open, named so that it is found from any folder."""
    path = profile.model.path if profile.model else None
    if not path or path.startswith(_HUB):
        return path
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def shard_paths(path: str) -> list[str]:
    return [str(Path(path).parent / shard) for shard in shard_names(Path(path).name)]


def own_program() -> list[str]:
    beside = Path(sys.executable).with_name("rigtune")
    return [str(beside)] if beside.exists() else [sys.executable, "-P", "-m", "rigtune"]


def _model_arguments(profile: Profile) -> list[str]:
    path = model_path(profile)
    return [path, "--no-profile"] if path else ["--no-profile"]


def _flags(profile: Profile) -> list[Option]:
    settings = profile.settings_as_run()
    return [[flag_of(setting), text_of(getattr(settings, setting))] for setting in differences(Settings(), settings)]


def comments(remarks: list[str]) -> list[str]:
    """One line each, whatever a name holds. A final backslash would join the next line on, for systemd."""
    return ["# " + "".join(c if c.isprintable() else " " for c in remark).rstrip("\\ ") for remark in remarks]


def refuse_unless(pattern: str, text: str, format_name: str) -> str:
    if not re.fullmatch(pattern, text):
        raise InputError(f"The format {format_name} cannot hold {text[:120]!r}. Rename it, link to it, or export sh.")
    return text


def llama_only(profile: Profile, format_name: str) -> None:
    if profile.backend != "llama.cpp":
        raise InputError(
            f"These settings were measured on the embedded engine, and {format_name} configures another. "
            "Export sh or systemd, or tune with --backend llama.cpp."
        )
