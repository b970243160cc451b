"""A llama-server command line: the part that is kept as it was pasted, and how settings become the rest."""

import re
from typing import Literal

import msgspec

from rigtune.engine.base.errors import InputError, suggestion
from rigtune.engine.tuning.llama.levers.spelling import with_levers
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, LlamaSettings

# A setting's spellings. The first is written, since every build that has the setting knows it.
SPELLINGS = {
    "threads": ("--threads", "-t"),
    "batch_threads": ("--threads-batch", "-tb"),
    "numa": ("--numa",),
    "load_mode": ("--load-mode", "-lm"),
    "lazy_mode": ("--lazy-mode", "-lzm"),
    "batch": ("--batch-size", "-b"),
    "micro_batch": ("--ubatch-size", "-ub"),
    "flash_attention": ("--flash-attn", "-fa"),
    "context": ("--ctx-size", "-c"),
    "gpu_layers": ("--n-gpu-layers", "--gpu-layers", "-ngl"),
    "cpu_moe": ("--n-cpu-moe", "-ncmoe"),
    "tensor_split": ("--tensor-split", "-ts"),
    "moe_cache_mib": ("--moe-cache-mib",),
    "moe_cache_cpu_share": ("--moe-cache-cpu-share",),
    "fit": ("--fit", "-fit"),
}
OLD_LOAD_FLAGS = {
    "auto": (),
    "mmap": (),
    "none": ("--no-mmap",),
    "dio": ("--no-mmap", "--direct-io"),
    "mlock": ("--no-mmap", "--mlock"),
    "mmap+mlock": ("--mlock",),
}
CPU_MASK_FLAG = re.compile(r"--(spec-draft-)?cpu-(mask|range)(-batch)?(-draft)?")
Option = list[str]  # a flag and its values


class LlamaCommand(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    program: str
    subcommand: str | None = None  # `serve`, where the program is `llama`
    build: str = ""
    prefix: list[str] = []  # programs that start it and are kept, such as nice
    numactl_flags: list[str] = []  # kept beside whichever memory policy is tried
    directory: str | None = None  # to start in, where a kept option names a relative path
    environment: dict[str, str] = {}
    unset: list[str] = []  # variables that it must not inherit; * stands for all
    config_home: str | None = None  # its XDG_CONFIG_HOME, which keeps a config.ini from changing it unseen
    options: list[Option] = []  # those that are not tuned
    # By tuned setting, in the pasted order, how many of `options` stand before it. Other settings come last.
    positions: dict[str, int] = {}
    host: str = "127.0.0.1"
    port: int = 8080
    secrets: dict[str, str] = {}  # by flag or variable, the variable that must supply it: a value is never kept
    old_load_flags: bool = False
    bare_flags: list[str] = []  # those of SPELLINGS that take no on or off in this build
    fork: Literal["ik"] | None = None  # ik_llama.cpp spells some settings its own way
    gpu_count: int | None = None  # of those that it could use when it was pasted, if that is known

    @property
    def is_ik(self) -> bool:
        return self.fork == "ik"

    def value_of(self, *flags: str) -> str | None:
        return next((option[-1] for option in reversed(self.options) if option[0] in flags), None)

    def ordered_options(self, settings: LlamaSettings) -> list[Option]:
        """Kept and tuned options together. The order matters: of the rules that place a tensor, the first wins."""
        ordered: list[Option] = []
        kept = 0
        for name, position in self.positions.items():
            ordered += self.options[kept:position]
            kept = max(kept, position)
            ordered += self._options_for(name, settings)
        ordered += self.options[kept:]
        for name in SPELLINGS:
            if name not in self.positions:
                ordered += self._options_for(name, settings)
        return with_levers(ordered, settings, self.is_ik)

    def as_started(self, settings: LlamaSettings) -> "LlamaCommand":
        """To look a flag up, whether it is kept or stands for a setting."""
        return msgspec.structs.replace(self, options=self.ordered_options(settings), positions={})

    def _options_for(self, name: str, settings: LlamaSettings) -> list[Option]:
        flag = SPELLINGS[name][0]
        value = getattr(settings, name)
        if value is None:
            return []
        if name == "load_mode" and self.old_load_flags:
            return [[old] for old in OLD_LOAD_FLAGS[value]]
        if flag in self.bare_flags:
            return [[flag]] if value == "on" else []
        if name == "cpu_moe" and value == ALL_LAYERS:
            return [["--cpu-moe"]]
        return [[flag, str(value)]]

    def check(self) -> None:
        """Launchers write these names unquoted, and a profile may have been edited."""
        if self.subcommand not in (None, "serve", "server"):
            raise InputError(f"The subcommand {self.subcommand[:60]!r} starts no server. Write serve, or leave it out.")
        variables = [*self.environment, *self.secrets.values(), *(name for name in self.unset if name != "*")]
        for variable in variables:
            if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
                raise InputError(f"{variable[:60]!r} is not the name of a variable. Correct it.")
        flags = [*(option[0] if option else "" for option in self.options), *self.secrets]
        for flag in flags:
            if not re.fullmatch(r"[\w.-]+", flag, re.ASCII):
                raise InputError(f"{flag[:60]!r} is not a flag. Correct it.")
        for name in self.positions:
            if name not in SPELLINGS:
                raise InputError(f"{name[:60]!r} has a position, and is no setting. {suggestion(name, SPELLINGS)}")


def required(command: LlamaCommand | None) -> LlamaCommand:
    if command is None:
        raise InputError("A llama.cpp profile needs a [llama] table with its program. Tune again.")
    return command
