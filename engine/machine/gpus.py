"""GPUs, as far as they can be listed without a driver's library or root."""

import re
from functools import cache
from pathlib import Path

import msgspec

from rigtune.engine.machine import sysfs

_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}  # other displays are BMCs or virtual
_DISPLAY_CLASSES = ("0x0300", "0x0302", "0x0380")
_GENERATIONS = {"2.5": 1, "5": 2, "5.0": 2, "8": 3, "8.0": 3, "16": 4, "16.0": 4, "32.0": 5, "64.0": 6}  # by GT/s
_LANE_BYTES_PER_SECOND = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}  # by generation
PCI_LISTS = (Path("/usr/share/hwdata/pci.ids"), Path("/usr/share/misc/pci.ids"))


class Gpu(msgspec.Struct, frozen=True):
    bus_id: str
    name: str
    node: int | None  # the host node that it is attached to
    memory_node: int | None  # where its own memory is a NUMA node
    link: str | None = None  # the best that both the card and the board can do
    index: int = 0  # NVIDIA's come first, by address, which is how nvidia-smi counts them
    uuid: str | None = None  # of NVIDIA's. This and the address identify a card; each library has its own numbers

    @property
    def title(self) -> str:
        return f"GPU {self.index} ({self.name})"

    def describe(self) -> str:
        facts = [f"{self.title} at {self.bus_id}", "node unknown" if self.node is None else f"on node {self.node}"]
        if self.link:
            facts.append(f"up to {self.link}")
        if self.memory_node is not None:
            facts.append(f"its own memory is node {self.memory_node}")
        return ", ".join(facts)


def link_bytes_per_second(generation: int | None, lanes: int | None) -> float | None:
    """In theory, one way."""
    lane_rate = _LANE_BYTES_PER_SECOND.get(generation or 0)
    return lane_rate * lanes if lane_rate and lanes else None


def read_gpus(root: Path, node_cpus: dict[int, tuple[int, ...]]) -> list[Gpu]:
    drivers = root / "proc/driver/nvidia/gpus"
    vendors = {}
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor = "NVIDIA" if (drivers / device.name).exists() else _VENDORS.get(sysfs.text(device / "vendor") or "")
        if vendor and (sysfs.text(device / "class") or "").startswith(_DISPLAY_CLASSES):
            vendors[device] = vendor
    gpus = []
    for index, device in enumerate(sorted(vendors, key=lambda device: vendors[device] != "NVIDIA")):
        driver = drivers / device.name
        information = sysfs.text(driver / "information") or ""
        model = re.search(r"^Model:\s*(.+)", information, re.MULTILINE)
        uuid = re.search(r"^GPU UUID:\s*(GPU-[\w-]+)$", information, re.MULTILINE)  # "GPU-???" until it is used
        own = re.search(r"^Node:\s*(\d+)", sysfs.text(driver / "numa_status") or "", re.MULTILINE)
        gpus.append(
            Gpu(
                bus_id=device.name,
                name=model[1] if model else _name_by_pci_id(device, vendors[device]),
                node=_host_node(device, node_cpus),
                memory_node=int(own[1]) if own else None,
                link=_best_link(device),
                index=index,
                uuid=uuid[1] if uuid else None,
            )
        )
    return gpus


def _name_by_pci_id(device: Path, vendor: str) -> str:
    vendor_id = (sysfs.text(device / "vendor") or "").removeprefix("0x")
    device_id = (sysfs.text(device / "device") or "").removeprefix("0x")
    if not vendor_id or not device_id:
        return f"{vendor}, model unknown"
    listed = _listed_devices(PCI_LISTS, vendor_id).get(device_id)
    if not listed:
        return f"{vendor} device {device_id}"
    product = re.search(r"\[(.+)\]", listed)  # the chip's name comes before it
    return f"{vendor} {product[1] if product else listed}"


@cache
def _listed_devices(lists: tuple[Path, ...], vendor_id: str) -> dict[str, str]:
    """A vendor's part of the list that lspci reads: a line for the vendor, then one for each device after a tab."""
    listing = next(filter(None, map(sysfs.text, lists)), "")
    part = re.search(rf"^{re.escape(vendor_id)}  .*\n((?:[\t#].*\n?)*)", listing, re.MULTILINE)
    return dict(re.findall(r"^\t(\w{4})  (.+)", part[1], re.MULTILINE)) if part else {}


def _host_node(device: Path, node_cpus: dict[int, tuple[int, ...]]) -> int | None:
    node = sysfs.number(device / "numa_node")
    if node is not None and node >= 0:
        return node
    near = set(sysfs.cpu_set(device, "local_cpulist", "local_cpus") or ())
    candidates = [node_id for node_id, cpus in node_cpus.items() if near & set(cpus) or len(node_cpus) == 1]
    return candidates[0] if len(candidates) == 1 else None


def _best_link(device: Path) -> str | None:
    ends = [end for end in (device, device.resolve().parent) if (end / "max_link_width").exists()]
    widths = [sysfs.number(end / "max_link_width") for end in ends]
    generations = [_GENERATIONS.get((sysfs.text(end / "max_link_speed") or "").split(" ")[0]) for end in ends]
    if not ends or not all(widths) or not all(generations):
        return None
    return f"PCIe {min(filter(None, generations))} x{min(filter(None, widths))}"
