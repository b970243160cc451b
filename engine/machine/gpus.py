"""GPUs, as far as they can be listed without a driver's library or root."""

import re
from pathlib import Path

import msgspec

from rigtune.engine.machine import sysfs

_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}  # other displays are BMCs or virtual
_DISPLAY_CLASSES = ("0x0300", "0x0302", "0x0380")
_GENERATIONS = {"2.5": 1, "5": 2, "5.0": 2, "8": 3, "8.0": 3, "16": 4, "16.0": 4, "32.0": 5, "64.0": 6}  # by GT/s


class Gpu(msgspec.Struct, frozen=True):
    bus_id: str
    name: str
    node: int | None  # the host node that it is attached to
    memory_node: int | None  # where its own memory is a NUMA node
    link: str | None = None  # the best that both the card and its slot can do

    def describe(self) -> str:
        node = "node unknown" if self.node is None else f"on node {self.node}"
        return f"{self.name} at {self.bus_id}, {node}" + (f", up to {self.link}" if self.link else "")


def read_gpus(root: Path, node_cpus: dict[int, tuple[int, ...]]) -> list[Gpu]:
    gpus = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        driver = root / "proc/driver/nvidia/gpus" / device.name
        vendor = "NVIDIA" if driver.exists() else _VENDORS.get(sysfs.text(device / "vendor") or "")
        if not vendor or not (sysfs.text(device / "class") or "").startswith(_DISPLAY_CLASSES):
            continue
        node = sysfs.number(device / "numa_node")
        if node is None or node < 0:
            near = set(sysfs.cpu_set(device, "local_cpulist", "local_cpus") or ())
            candidates = [node_id for node_id, cpus in node_cpus.items() if near & set(cpus) or len(node_cpus) == 1]
            node = candidates[0] if len(candidates) == 1 else None
        model = re.search(r"^Model:\s*(.+)", sysfs.text(driver / "information") or "", re.MULTILINE)
        own = re.search(r"^Node:\s*(\d+)", sysfs.text(driver / "numa_status") or "", re.MULTILINE)
        name = model[1] if model else f"{vendor} GPU"
        gpus.append(Gpu(device.name, name, node, int(own[1]) if own else None, _best_link(device)))
    return gpus


def _best_link(device: Path) -> str | None:
    ends = [end for end in (device, device.resolve().parent) if (end / "max_link_width").exists()]
    widths = [sysfs.number(end / "max_link_width") for end in ends]
    generations = [_GENERATIONS.get((sysfs.text(end / "max_link_speed") or "").split(" ")[0]) for end in ends]
    if not ends or not all(widths) or not all(generations):
        return None
    return f"PCIe {min(filter(None, generations))} x{min(filter(None, widths))}"
