"""How a profile's server is started, which each launcher then says in its own syntax."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from rigtune.engine.declarations import differences, flag_of, text_of
from rigtune.engine.errors import InputError
from rigtune.engine.model.file import shard_names
from rigtune.engine.settings import Settings
from rigtune.engine.tuning.llama.command import LlamaCommand, Option, required, wrapper
from rigtune.engine.tuning.profile import Profile

WARM_UP_REQUEST = '{"prompt":"Once","n_predict":128,"ignore_eos":true}'
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Launch:
    name: str  # of the model, in letters, digits, dots and dashes
    start: list[str]  # any wrapper, and the program
    options: list[Option]  # without the address and secrets
    host: str = "127.0.0.1"
    port: int = 8080
    environment: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    directory: str | None = None
    evicted: list[str] = field(default_factory=list)  # files to drop from the page cache, before a warm-up
    remarks: list[str] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        return [*self.start, *(word for option in self.options for word in option)]

    @property
    def secret_flags(self) -> dict[str, str]:
        return {flag: variable for flag, variable in self.secrets.items() if flag.startswith("-")}

    def evictions(self) -> list[list[str]]:
        return [["dd", f"if={path}", "iflag=nocache", "count=0", "status=none"] for path in self.evicted]

    def warm_up(self, host: str, port: str) -> list[str]:
        """Decoding first makes each thread bring in the pages that it will read. curl waits for the server."""
        values = {option[0]: option[-1] for option in self.options}
        host = _EVERY_ADDRESS.get(host, host)
        address = f"[{host}]" if ":" in host else host
        scheme = "https" if "--ssl-cert-file" in values else "http"
        url = f"{scheme}://{address}:{port}{values.get('--api-prefix', '')}/completion"
        waiting = ["--retry", "3600", "--retry-delay", "1", "--retry-connrefused", "--noproxy", "*"]
        return ["curl", "-fs", *waiting, "-o", "/dev/null", "-d", WARM_UP_REQUEST, url]


def launch_of(profile: Profile) -> Launch:
    if not profile.model:
        raise InputError("The profile names no model. Add [model] with its name, fingerprint and path, or tune again.")
    name = re.sub(r"[^A-Za-z0-9.]+", "-", profile.model.name).strip("-.")[:60] or "model"
    path = profile.model.path
    remarks = [
        f"{profile.model.name}, on {profile.backend}. Written by Rigtune, and not run in this form.",
        *([profile.measurements.headline()] if profile.measurements else []),
    ]
    if profile.backend == "embedded":
        return Launch(
            name, [*own_program(), "serve", *filter(None, [path]), "--no-profile"], _flags(profile), remarks=remarks
        )
    command = required(profile.llama)
    if not path:
        raise InputError("The profile's model is the built-in one, which is not for serving. Tune a real model.")
    _check(command)
    if command.secrets:
        remarks.append(f"Keys are not stored. Set {', '.join(dict.fromkeys(command.secrets.values()))} yourself.")
    return Launch(
        name,
        [*wrapper(profile.settings), command.program],
        [["--model", path], *command.tuned_options(profile.settings), *command.options],
        command.host,
        command.port,
        command.environment,
        command.secrets,
        command.directory,
        [str(Path(path).with_name(shard)) for shard in shard_names(Path(path).name)] * profile.evict,
        remarks,
    )


def own_program() -> list[str]:
    beside = Path(sys.executable).with_name("rigtune")
    return [str(beside)] if beside.exists() else [sys.executable, "-P", "-m", "rigtune"]


def serve_arguments(profile: Profile) -> list[str]:
    """What `rigtune serve` needs to start as an embedded profile says."""
    path = profile.model and profile.model.path
    return [*([path] if path else []), "--no-profile", *(word for option in _flags(profile) for word in option)]


def _flags(profile: Profile) -> list[Option]:
    changed = differences(Settings(), profile.settings)
    return [[flag_of(setting), text_of(getattr(profile.settings, setting))] for setting in changed]


def _check(command: LlamaCommand) -> None:
    """Names are written unquoted, and a profile may have been edited."""
    for variable in (*command.environment, *command.secrets.values()):
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise InputError(f"{variable[:60]!r} in the profile is not the name of a variable. Correct it.")
    for flag in (*(option[0] if option else "" for option in command.options), *command.secrets):
        if not re.fullmatch(r"[\w.-]+", flag, re.ASCII):
            raise InputError(f"{flag[:60]!r} in the profile is not a flag. Correct it.")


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
