"""Asks the kernel and a server's log what really happened in a trial."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine import sysfs
from rigtune.engine.telemetry.sources.problem import SourceError
from rigtune.engine.telemetry.sources.process_pages import ProcessPages
from rigtune.engine.tuning.llama.settings import LlamaSettings

_FOLLOWED_SHARE = 0.85  # of the pages, or of a node's even share of them
_VECTOR_SETS = {"avx2": "AVX2", "avx512f": "AVX512", "asimddp": "DOTPROD"}


def placement_of(pid: int, settings: LlamaSettings) -> tuple[str, str | None]:
    """Describe where pages and threads are, and say how that defies the settings, if it does."""
    cpus: set[int] = set()
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(ProcessLookupError):
            cpus |= os.sched_getaffinity(int(thread.name))
    threads = f"threads on CPUs {format_ids(cpus)}"
    fault = None
    if settings.cpus and (strays := cpus - set(parse_ids(settings.cpus))):
        fault = f"threads left for CPUs {format_ids(strays)}"
    try:
        found = ProcessPages(sysfs.LIVE_ROOT, pid).read()
    except SourceError as error:
        return f"pages unavailable ({error.reason}); {threads}", fault
    held = Counter(found["own_bytes"]) + Counter(found["model_bytes"])
    shares = {node: size_bytes / held.total() for node, size_bytes in sorted(held.items())}
    spread = ", ".join(f"{share:.0%} on node {node}" for node, share in shares.items())
    mode, nodes = settings.memory_policy
    own = [shares.get(node, 0) for node in nodes]
    left_its_nodes = mode == "bind" and sum(own) < _FOLLOWED_SHARE
    is_uneven = mode == "interleave" and min(own) * len(own) < _FOLLOWED_SHARE
    if left_its_nodes or is_uneven:
        fault = f"pages lie {spread}, despite the policy {settings.memory}"
    return f"{format_bytes(held.total())}: {spread}; {threads}", fault


def missing_instructions(log: str) -> list[str]:
    """The CPU's vector instructions that the build does not use."""
    if not (system_info := re.search(r"system.info.*\bn_threads.*", log)):
        return []
    flags = set((sysfs.text(Path("/proc/cpuinfo")) or "").split())
    return [name for flag, name in _VECTOR_SETS.items() if flag in flags and f"{name} = 1" not in system_info[0]]


@dataclass(frozen=True)
class LoggedSizes:
    """What a server chose as it loaded. None: it did not say."""

    context: int | None = None  # of all slots together
    slot_context: int | None = None
    logit_rows: int | None = None
    uses_openmp: bool = False  # whose threads ignore --poll

    @classmethod
    def of(cls, log: str) -> "LoggedSizes":
        def last(pattern: str) -> int | None:  # fitting tries other sizes first
            sizes = re.findall(pattern, log)
            return int(sizes[-1]) if sizes else None

        of_context = r"llama_\w*(?:context|init)\w*: +{} += (\d+)"
        # The server may cap a slot below the library's figure, at the trained context for one.
        slot_context = last(r'\bn_ctx_slot"? ?[=:] ?(\d+)') or last(r"new slot, n_ctx = (\d+)")
        return cls(
            context=last(of_context.format("n_ctx")),
            slot_context=slot_context or last(of_context.format("n_ctx_(?:per_)?seq")),
            logit_rows=last(of_context.format("n_outputs_max")),
            uses_openmp="OPENMP = 1" in log,
        )


def disk_of(path: Path) -> str:
    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    device = max(mounts, key=lambda mount: len(mount.mountpoint)).device if mounts else "the disk"
    block = (Path("/sys/class/block") / Path(device).name).resolve()
    model = sysfs.text(block / "device/model") or sysfs.text(block.parent / "device/model")
    return f"{device} ({model})" if model else device
