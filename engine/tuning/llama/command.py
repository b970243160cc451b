"""A llama-server command line: the part that is kept as it was pasted, and how settings become the rest."""

import msgspec

from rigtune.engine.errors import InputError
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
_NUMACTL_FLAGS = {"bind": "--membind", "interleave": "--interleave", "preferred": "--preferred"}
Option = list[str]  # a flag and its values


class LlamaCommand(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    program: str
    build: str = ""
    directory: str | None = None  # to start in, where a kept option names a relative path
    environment: dict[str, str] = {}
    options: list[Option] = []  # those that are not tuned
    host: str = "127.0.0.1"
    port: int = 8080
    secrets: dict[str, str] = {}  # by flag or variable, the variable that must supply it: a value is never kept
    old_load_flags: bool = False
    bare_flags: list[str] = []  # those of SPELLINGS that take no on or off in this build

    def value_of(self, *flags: str) -> str | None:
        return next((option[-1] for option in reversed(self.options) if option[0] in flags), None)

    def tuned_options(self, settings: LlamaSettings) -> list[Option]:
        options = []
        for name, (flag, *_) in SPELLINGS.items():
            if (value := getattr(settings, name)) is None:
                continue
            if name == "load_mode" and self.old_load_flags:
                options += [[old] for old in OLD_LOAD_FLAGS[value]]
            elif flag in self.bare_flags:
                options += [[flag]] * (value == "on")
            elif name == "cpu_moe" and value == ALL_LAYERS:
                options.append(["--cpu-moe"])
            else:
                options.append([flag, str(value)])
        return options


def wrapper(settings: LlamaSettings) -> list[str]:
    """What goes before the program. CPUs are named, since numactl cannot name a node that has no memory."""
    if not settings.memory:
        return ["taskset", "-c", settings.cpus] if settings.cpus else []
    mode, _, nodes = settings.memory.partition(":")
    policy = f"{_NUMACTL_FLAGS[mode]}={nodes}" if nodes else "--localalloc"
    return ["numactl", *([f"--physcpubind={settings.cpus}"] if settings.cpus else []), policy]


def required(command: LlamaCommand | None) -> LlamaCommand:
    if command is None:
        raise InputError("A llama.cpp profile needs a [llama] table with its program. Tune again.")
    return command
