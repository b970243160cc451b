"""What is tuned of a llama-server. None leaves the choice to the server."""

import re
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.base.declarations import Declared, Parse, choice, count, ids, setting
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import MAX_CONTEXT, MAX_THREADS

LOAD_MODES = ("auto", "mmap", "none", "dio", "mlock", "mmap+mlock")
ALL_LAYERS = 999
MEMORY_MODES = ("bind", "interleave", "preferred", "preferred-many", "weighted-interleave")  # and local, with no nodes
_NUMA_MODES = ("distribute", "isolate", "numactl")
_STATES = ("on", "off", "auto")
_SWITCH = choice(("on", "off"))
_SPECULATIONS = ("off", "lookup", "mtp", "draft")
_SPLIT_MODES = ("none", "layer", "row", "tensor", "graph")
DEFAULT_MICRO_BATCH = 512

# Together these say where tensors go, so they are changed together.
LAYOUT_SETTINGS = (
    *("devices", "gpu_layers", "tensor_split", "cpu_moe", "override_tensor"),
    *("moe_cache_mib", "moe_cache_cpu_share", "fit", "context"),
)
# These change what a layout needs of the GPUs.
BUFFER_SETTINGS = ("micro_batch", "flash_attention", "split_mode", "speculate", "draft", "mla", "kv_type")
ANSWER_SETTINGS = ("kv_type", "expert_reduction")  # can change answers, so they are tried only when asked for


def _memory(value: object) -> str:
    mode, _, nodes = str(value).strip().lower().partition(":")
    if mode == "local" and not nodes:
        return mode
    if mode not in MEMORY_MODES:
        raise ValueError(f"Give local, or one of {', '.join(MEMORY_MODES)} with nodes, such as interleave:0-1.")
    return f"{mode}:{ids(nodes)}"


def _proportions(value: object) -> str:
    text = re.sub(r"\s", "", str(value)).replace("/", ",")
    if not re.fullmatch(r"\d*\.?\d+(,\d*\.?\d+)*", text):
        raise ValueError("Give a number for each GPU, such as 3,1.")
    return text


def _share(value: object) -> float:
    if not re.fullmatch(r"0?\.\d+|0|1(\.0+)?", str(value).strip()):
        raise ValueError("Give a number from 0 to 1.")
    return float(str(value))


def _like(pattern: str, advice: str) -> Parse:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text := str(value).strip()):
            raise ValueError(advice)
        return text

    return parse


def _file(value: object) -> str:
    """A server may start in another folder."""
    if not str(value).strip():
        raise ValueError("Give a file.")
    return str(value) if str(value).startswith("~") else str(Path(str(value)).absolute())


_RULES = _like(r"none|[^=,]*=[^=,]+(,[^=,]*=[^=,]+)*", "Give rules such as exps=CPU, or none.")
_DEVICES = _like(r"[^,\s]+(,[^,\s]+)*", "Give names such as CUDA1,CUDA0.")
_CACHE_TYPE = _like(r"\w+", "Give a type such as q8_0.")
_REDUCTION = _like(r"\d+,\d*\.?\d+", "Give the fewest experts and a threshold, such as 6,1.")


@dataclass(frozen=True, kw_only=True)
class LlamaSettings(Declared):
    build: str | None = setting(None, "Build", "Which of a run's further builds, as the tuner names it.", "NAME", str)
    threads: int | None = setting(None, "Decode threads", "-t", "N", count(MAX_THREADS))
    batch_threads: int | None = setting(None, "Prompt threads", "-tb", "N", count(MAX_THREADS))
    cpus: str | None = setting(None, "CPUs", "The CPUs that it may run on.", "LIST", ids)
    memory: str | None = setting(None, "Memory policy", "As numactl sets it.", "MODE:LIST", _memory)
    numa: str | None = setting(None, "NUMA mode", "--numa", "|".join(_NUMA_MODES), choice(_NUMA_MODES))
    load_mode: str | None = setting(None, "Load mode", "-lm, or --no-mmap", "|".join(LOAD_MODES), choice(LOAD_MODES))
    lazy_mode: str | None = setting(None, "Lazy loading", "-lzm", "on|off|auto", choice(_STATES))
    batch: int | None = setting(None, "Batch", "-b", "N", count(MAX_CONTEXT))
    micro_batch: int | None = setting(None, "Micro-batch", "-ub", "N", count(MAX_CONTEXT))
    flash_attention: str | None = setting(None, "Flash attention", "-fa", "on|off|auto", choice(_STATES))
    context: int | None = setting(None, "Context", "-c, which is never swept", "N", count(MAX_CONTEXT, 0))
    gpu_layers: int | None = setting(None, "GPU layers", "-ngl", "N", count(10**8, 0))
    cpu_moe: int | None = setting(None, "Layers with experts on the CPU", "-ncmoe", "N", count(10**8, 0))
    tensor_split: str | None = setting(None, "Tensor split", "-ts", "LIST", _proportions)
    moe_cache_mib: int | None = setting(None, "Expert cache MiB", "--moe-cache-mib", "N", count(2**24, 0))
    moe_cache_cpu_share: float | None = setting(None, "CPU's share of misses", "--moe-cache-cpu-share", "F", _share)
    fit: str | None = setting(None, "Fit", "--fit", "on|off", _SWITCH)
    # Each of the following, if it is given, takes the place of the pasted flags that it stands for.
    override_tensor: str | None = setting(None, "Tensor rules", "-ot", "LIST", _RULES)
    devices: str | None = setting(None, "GPUs", "--device", "LIST", _DEVICES)
    split_mode: str | None = setting(None, "Split mode", "-sm", "|".join(_SPLIT_MODES), choice(_SPLIT_MODES))
    speculate: str | None = setting(None, "Speculation", "--spec-type", "|".join(_SPECULATIONS), choice(_SPECULATIONS))
    draft: str | None = setting(None, "Draft model", "-md", "FILE", _file)
    draft_tokens: int | None = setting(None, "Drafted tokens", "The most in one draft.", "N", count(256))
    offload_batch: int | None = setting(None, "Offload batch", "The least that goes to a GPU.", "N", count(MAX_CONTEXT))
    poll: int | None = setting(None, "Polling", "--poll", "N", count(100, 0))
    repack: str | None = setting(None, "Repacking", "--no-repack, or -rtr", "on|off", _SWITCH)
    fused_moe: str | None = setting(None, "Fused experts", "-no-fmoe", "on|off", _SWITCH)
    merge_up_gate: str | None = setting(None, "Merged up and gate", "-muge", "on|off", _SWITCH)
    mla: int | None = setting(None, "MLA form", "-mla", "N", count(3, 0))
    kv_type: str | None = setting(None, "KV type", "-ctk and -ctv", "TYPE", _CACHE_TYPE)
    expert_reduction: str | None = setting(None, "Expert reduction", "-ser", "LIST", _REDUCTION)

    @property
    def sequence_count(self) -> int:
        """A trial times one slot, however many the server has, unless its workload has several clients."""
        return 1

    @property
    def speculation(self) -> str | None:
        """Naming a draft model is enough to use it."""
        return self.speculate or ("draft" if self.draft else None)

    @property
    def maps_the_file(self) -> bool:
        return self.load_mode in (None, "auto", "mmap", "mmap+mlock")

    @property
    def memory_policy(self) -> tuple[str, tuple[int, ...]]:
        mode, _, nodes = (self.memory or "default").partition(":")
        return mode, parse_ids(nodes)
