"""How much can be allocated now. Cache that the kernel can reclaim counts as free."""

from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.machine import cgroups, sysfs


@dataclass(frozen=True)
class FreeMemory:
    total_bytes: int | None
    node_bytes: dict[int, int]


def read_free_memory(root: Path = sysfs.LIVE_ROOT) -> FreeMemory:
    limits = (sysfs.byte_counts(root / "proc/meminfo").get("MemAvailable"), cgroups.memory_headroom_bytes(root))
    return FreeMemory(min((limit for limit in limits if limit is not None), default=None), free_bytes_by_node(root))


def free_bytes_by_node(root: Path) -> dict[int, int]:
    node_bytes = {}
    for node, folder in sysfs.numbered(root / "sys/devices/system/node", "node").items():
        if counts := sysfs.byte_counts(folder / "meminfo"):
            kinds = ("MemFree", "Active(file)", "Inactive(file)", "SReclaimable")
            node_bytes[node] = sum(counts.get(kind, 0) for kind in kinds)
    return node_bytes
