"""GPUs and memory modules, as far as they can be listed without a driver's library or root."""

import re
from collections import defaultdict
from pathlib import Path

import msgspec

from rigtune.engine.machine import sysfs

_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}  # other displays are BMCs or virtual
_DISPLAY_CLASSES = ("0x0300", "0x0302", "0x0380")


class Gpu(msgspec.Struct, frozen=True):
    bus_id: str
    name: str
    node: int | None  # the host node that it is attached to
    memory_node: int | None  # where its own memory is a NUMA node

    def describe(self) -> str:
        return f"{self.name} at {self.bus_id}, " + ("node unknown" if self.node is None else f"on node {self.node}")


class Dimm(msgspec.Struct, frozen=True):
    label: str
    size_bytes: int
    type: str | None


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
        gpus.append(Gpu(device.name, model[1] if model else f"{vendor} GPU", node, int(own[1]) if own else None))
    return gpus


def read_dimms(root: Path) -> list[Dimm]:
    """List the filled slots from udev's copy of the firmware's tables, which anyone may read."""
    slots: dict[str, dict[str, str]] = defaultdict(dict)
    properties = sysfs.text(root / "run/udev/data/+dmi:id") or ""
    for slot, key, value in re.findall(r"MEMORY_DEVICE_(\d+)_(\w+)=(.*)", properties):
        slots[slot][key] = value
    return [
        Dimm(slot.get("LOCATOR", f"slot {number}"), int(slot["SIZE"]), slot.get("TYPE"))
        for number, slot in slots.items()
        if slot.get("SIZE", "").isdecimal() and slot.get("TYPE") != "Flash"
    ]
