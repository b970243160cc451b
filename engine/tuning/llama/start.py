"""How a server is started. Trials and every export are made from this one description."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from rigtune.engine.tuning.llama.command import LlamaCommand, Option
from rigtune.engine.tuning.llama.levers.spelling import variables_for
from rigtune.engine.tuning.llama.settings import LlamaSettings

# Variables that stand for flags or steer threads. Only the values in the command count, whoever starts the server.
STEERING_VARIABLES = ("LLAMA_ARG_*", "GGML_*", "OMP_*", "GOMP_*", "KMP_*", "MKL_*", "OPENBLAS_*", "BLIS_*")
_GUARDING_VARIABLES = ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY*", "LLAMA_ARG_SSL_*")  # without these it could serve anyone
# ik_llama.cpp reads these after its arguments, so they would overrule the start itself.
_OVERRULING_VARIABLES = ("LLAMA_ARG_HOST", "LLAMA_ARG_PORT", "LLAMA_ARG_MODEL")
LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # where a server that listens everywhere is reached


@dataclass(frozen=True)
class ServerStart:
    program: list[str]  # with any subcommand
    options: list[Option]  # in order, without the address and secrets
    prefix: list[str] = field(default_factory=list)
    cpus: str | None = None
    memory: str | None = None
    numactl_flags: list[str] = field(default_factory=list)
    directory: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    cleared: list[str] = field(default_factory=list)  # shell patterns of the variables that it must not inherit
    spared: list[str] = field(default_factory=list)  # exceptions to those
    locks_memory: bool = False  # so its limit on locked memory is raised as far as is allowed

    @property
    def binding(self) -> list[str]:
        """CPUs are named, since numactl cannot name a node that has no memory."""
        if not self.memory:
            return ["taskset", "-c", self.cpus] if self.cpus else []
        words = ["numactl", *self.numactl_flags]  # it refuses --balancing after a policy
        if self.cpus:
            words.append(f"--physcpubind={self.cpus}")
        mode, _, nodes = self.memory.partition(":")
        if mode == "local":
            return [*words, "--localalloc"]
        return [*words, f"--{'membind' if mode == 'bind' else mode}={nodes}"]

    @property
    def head(self) -> list[str]:
        """All that stands before the options."""
        return [*self.binding, *self.prefix, *self.program]

    @property
    def words(self) -> list[str]:
        return [*self.head, *(word for option in self.options for word in option)]

    def value_of(self, flag: str) -> str | None:
        return next((option[-1] for option in reversed(self.options) if option[0] == flag), None)

    def environment_over(self, inherited: Mapping[str, str]) -> dict[str, str]:
        kept = {
            name: value
            for name, value in inherited.items()
            if matches_any(name, self.spared) or not matches_any(name, self.cleared)
        }
        return kept | self.environment


def matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def start_of(command: LlamaCommand, settings: LlamaSettings, model_path: str) -> ServerStart:
    command.check()
    options = [[flag, *map(_at_home, values)] for flag, *values in command.ordered_options(settings)]
    environment = {
        name: _at_home(value) for name, value in command.environment.items() if name not in _OVERRULING_VARIABLES
    }
    environment |= variables_for(settings, command.is_ik)
    if command.config_home:
        environment["XDG_CONFIG_HOME"] = command.config_home
    program = [_at_home(command.program)]
    if command.subcommand:
        program.append(command.subcommand)
    spared = [name for name in (*_GUARDING_VARIABLES, *command.secrets.values()) if name not in command.unset]
    if "*" in command.unset:
        spared.append("PATH")  # by which the prefix is found
    return ServerStart(
        program=program,
        options=[["--model", model_path], *options],
        prefix=command.prefix,
        cpus=settings.cpus,
        memory=settings.memory,
        numactl_flags=command.numactl_flags,
        directory=command.directory and _at_home(command.directory),
        environment=environment,
        cleared=[*STEERING_VARIABLES, *command.unset],
        spared=list(dict.fromkeys(spared)),
        locks_memory="mlock" in (settings.load_mode or "") or ["--mlock"] in options,
    )


def _at_home(word: str) -> str:
    """A person may write ~ in a profile, and no shell stands between that and the server."""
    return os.path.expanduser(word)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
