"""The machine's cores and NUMA nodes, and the part of them that this process may use."""

import hashlib
import os
import re
from itertools import combinations
from pathlib import Path

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.machine import cgroups, cpu_models, sysfs
from rigtune.engine.machine.gpus import Gpu, read_gpus
from rigtune.engine.machine.memory.dimms import Dimm, Record, read_records, slots_of
from rigtune.engine.machine.memory.slot_names import natural_order

# Favoured cores of one kind differ by a few percent in rating; efficiency cores fall a fifth or more behind.
_EFFICIENCY_BELOW = 0.85
_UNKNOWN_DISTANCE = 255


class Core(msgspec.Struct, frozen=True):
    cpus: tuple[int, ...]  # the online siblings
    package: int  # the firmware's id of its socket, which can be any number
    node: int | None
    l3: int | None  # an index into the L3 domains
    efficiency: bool = False


class Node(msgspec.Struct, frozen=True):
    id: int
    cpus: tuple[int, ...]
    memory_bytes: int | None
    distances: dict[int, int] = {}


class L3Domain(msgspec.Struct, frozen=True):
    cpus: tuple[int, ...]
    size_bytes: int | None


class Topology(msgspec.Struct, frozen=True):
    cpu_name: str | None
    cores: list[Core]
    nodes: list[Node]
    l3_domains: list[L3Domain]
    allowed_cpus: tuple[int, ...]
    allowed_memory_nodes: tuple[int, ...]  # they have host memory, and this process may use it
    cpu_quota: float | None = None
    virtual: bool = False
    gpus: list[Gpu] = []
    dimms: list[Dimm] = []
    empty_slots: list[Dimm] = []
    cpu_name_is_decoded: bool = False  # from numbers, since the kernel gives none

    @property
    def packages(self) -> list[int]:
        """A socket's number, as people are shown it, is its place in this list."""
        return sorted({core.package for core in self.cores})

    @property
    def cpu_count(self) -> int:
        return sum(len(core.cpus) for core in self.cores)

    @property
    def host_nodes(self) -> list[Node]:
        """All but those that stand for a GPU's own memory."""
        on_gpus = {gpu.memory_node for gpu in self.gpus}
        return [node for node in self.nodes if node.id not in on_gpus]

    @property
    def denied_cpus(self) -> list[int]:
        return sorted({cpu for core in self.cores for cpu in core.cpus}.difference(self.allowed_cpus))

    @property
    def denied_memory_nodes(self) -> list[int]:
        with_memory = [node.id for node in self.host_nodes if node.memory_bytes != 0]
        return [node for node in with_memory if node not in self.allowed_memory_nodes]

    @property
    def slots(self) -> list[Dimm]:
        """Filled and empty, in the order of their names."""
        return sorted(self.dimms + self.empty_slots, key=lambda slot: (slot.socket or 0, natural_order(slot.label)))

    @property
    def kernels_cpu_name(self) -> str | None:
        """Stored files are found by this, since a decoded name changes as the table of names grows."""
        return None if self.cpu_name_is_decoded else self.cpu_name

    @property
    def fingerprint(self) -> str:
        shape = (self.kernels_cpu_name, self.cores, self.allowed_cpus, self.allowed_memory_nodes, self.cpu_quota)
        return hashlib.sha256(msgspec.json.encode(shape)).hexdigest()[:16]

    def with_slots(self, records: list[Record]) -> "Topology":
        slots = slots_of(records, len(self.packages), cpu_models.memory_channels(self.cpu_name))
        filled = [slot for slot in slots if slot.size_bytes]
        empty = [slot for slot in slots if not slot.size_bytes]
        return msgspec.structs.replace(self, dimms=filled, empty_slots=empty)

    def socket_of(self, node_id: int | None) -> int | None:
        return next((self.packages.index(core.package) for core in self.cores if core.node == node_id), None)

    def socket_distances(self) -> dict[tuple[int, int], int | None]:
        """For every pair of sockets, the firmware's distance between their nearest nodes."""
        nodes = [{core.node for core in self.cores if core.package == package} for package in self.packages]
        distances = {}
        for first, second in combinations(range(len(nodes)), 2):
            rows = [node.distances for node in self.nodes if node.id in nodes[first]]
            others = nodes[second] - nodes[first]
            between = [distance for row in rows for other, distance in row.items() if other in others]
            distances[first, second] = min(between, default=None)
        return distances

    def nearest_memory(self, node_id: int | None, among: tuple[int, ...]) -> int:
        distances = next((node.distances for node in self.nodes if node.id == node_id), {})
        return min(among, key=lambda other: (other != node_id, distances.get(other, _UNKNOWN_DISTANCE)))

    def describe(self) -> str:
        memory_bytes = sum(node.memory_bytes or 0 for node in self.host_nodes)
        nodes = counted(len(self.host_nodes), "NUMA node")
        if gpu_nodes := len(self.nodes) - len(self.host_nodes):
            nodes += f" (and {gpu_nodes} of GPU memory)"
        parts = [
            counted(len(self.packages), "socket"),
            f"{counted(len(self.cores), 'core')} ({counted(self.cpu_count, 'thread')})",
            nodes,
            f"{format_bytes(memory_bytes)} of memory" if memory_bytes else "memory size unavailable",
            counted(len(self.gpus), "GPU") if self.gpus else "no GPU found",
        ]
        return f"{self.cpu_name or 'CPU model unavailable'}: {', '.join(parts)}."

    def remarks(self) -> list[str]:
        """What an owner should know before tuning."""
        remarks = []
        allowed = format_ids(self.allowed_memory_nodes)
        no_choice = "placement offers no choice here, so threads matter most."
        if self.denied_memory_nodes:
            denied = format_ids(self.denied_memory_nodes)
            limit = f"This process may use the memory of node {allowed}, and not that of node {denied}"
            remarks.append(f"{limit}: {no_choice}" if len(self.allowed_memory_nodes) == 1 else f"{limit}.")
        elif len(self.nodes) == 1:
            remarks.append(f"One memory node: {no_choice}")
        elif len(self.allowed_memory_nodes) == 1:
            remarks.append(f"Only node {allowed} has host memory: {no_choice}")
        if self.denied_cpus:
            remarks.append(f"This process may use {len(self.allowed_cpus)} of the {self.cpu_count} CPUs.")
        if self.cpu_quota:
            remarks.append(f"A cgroup quota allows the time of {self.cpu_quota:g} CPUs.")
        if self.virtual:
            remarks.append("This is a virtual machine: the real topology may differ from what it shows.")
        return remarks


def read_topology(root: Path = sysfs.LIVE_ROOT) -> Topology:
    try:
        return _read(root)
    except (ValueError, IndexError) as error:
        raise InputError(f"The topology under {root} is malformed: {error}. Capture it again.") from error


def _read(root: Path) -> Topology:
    cpus = _online_cpus(root / "sys/devices/system/cpu")
    if not cpus:
        raise InputError(f"No CPUs are listed under {root}. Give the folder that holds a machine's sys/ and proc/.")
    nodes = _read_nodes(root, tuple(cpus))
    l3_domains = list(dict.fromkeys(filter(None, (_read_l3(folder, cpus) for folder in cpus.values()))))
    gpus = read_gpus(root, {node.id: node.cpus for node in nodes})
    cpuinfo = sysfs.text(root / "proc/cpuinfo") or ""
    kernels_name = cpu_models.kernels_name(cpuinfo)
    name = kernels_name or cpu_models.arm_name(cpuinfo)

    allowed_cpus = os.sched_getaffinity(0) if root == sysfs.LIVE_ROOT else _allowed(root, "Cpus") or cpus
    allowed_nodes = _allowed(root, "Mems") or [node.id for node in nodes]
    host_memory = {node.id for node in nodes if node.memory_bytes != 0} - {gpu.memory_node for gpu in gpus}
    return Topology(
        cpu_name=name,
        cpu_name_is_decoded=name != kernels_name,
        cores=_read_cores(root, cpus, nodes, l3_domains),
        nodes=nodes,
        l3_domains=l3_domains,
        allowed_cpus=tuple(cpu for cpu in cpus if cpu in allowed_cpus),
        allowed_memory_nodes=tuple(sorted(host_memory.intersection(allowed_nodes) or host_memory)),
        cpu_quota=cgroups.cpu_quota(root),
        virtual=" hypervisor" in cpuinfo,
        gpus=gpus,
    ).with_slots(read_records(root))


def _allowed(root: Path, resource: str) -> tuple[int, ...] | None:
    listed = re.search(rf"^{resource}_allowed_list:\s*(\S+)", sysfs.text(root / "proc/self/status") or "", re.MULTILINE)
    return parse_ids(listed[1]) if listed else cgroups.cpuset(root, resource.lower())


def _online_cpus(folder: Path) -> dict[int, Path]:
    online = sysfs.id_list(folder / "online")
    return {
        cpu: path
        for cpu, path in sysfs.numbered(folder, "cpu").items()
        if (online is None or cpu in online) and sysfs.number(path / "online") != 0
    }


def _read_nodes(root: Path, cpus: tuple[int, ...]) -> list[Node]:
    parent = root / "sys/devices/system/node"
    folders = sysfs.numbered(parent, "node")
    if not folders:  # a kernel built without NUMA
        return [Node(0, cpus, sysfs.byte_counts(root / "proc/meminfo").get("MemTotal"))]
    nodes = []
    for node_id, folder in folders.items():
        row = [int(distance) for distance in (sysfs.text(folder / "distance") or "").split()]
        columns = tuple(folders) if len(row) == len(folders) else sysfs.id_list(parent / "possible") or ()
        distances = {other: distance for other, distance in zip(columns, row, strict=False) if other in folders}
        own = tuple(cpu for cpu in sysfs.cpu_set(folder, "cpumap", "cpulist") or () if cpu in cpus)
        nodes.append(Node(node_id, own, sysfs.byte_counts(folder / "meminfo").get("MemTotal"), distances))
    return nodes


def _read_l3(cpu_folder: Path, online: dict[int, Path]) -> L3Domain | None:
    for index in cpu_folder.glob("cache/index*"):
        if sysfs.number(index / "level") == 3:
            shared = sysfs.cpu_set(index, "shared_cpu_map", "shared_cpu_list") or ()
            size = re.fullmatch(r"(\d+)K", sysfs.text(index / "size") or "")
            return L3Domain(tuple(cpu for cpu in shared if cpu in online), int(size[1]) * 1024 if size else None)
    return None


def _read_cores(root: Path, cpus: dict[int, Path], nodes: list[Node], l3_domains: list[L3Domain]) -> list[Core]:
    node_of = {cpu: node.id for node in nodes for cpu in node.cpus}
    l3_of = {cpu: index for index, domain in enumerate(l3_domains) for cpu in domain.cpus}
    slow = _efficiency_cpus(root, cpus)
    cores = []
    seen: set[int] = set()
    for cpu, folder in cpus.items():
        if cpu in seen:
            continue
        names = ("core_cpus_list", "thread_siblings_list", "core_cpus", "thread_siblings")
        siblings = {cpu, *(sysfs.cpu_set(folder / "topology", *names) or ())} & cpus.keys()
        package = max(0, sysfs.number(folder / "topology/physical_package_id") or 0)
        cores.append(Core(tuple(sorted(siblings)), package, node_of.get(cpu), l3_of.get(cpu), cpu in slow))
        seen |= siblings
    return cores


def _efficiency_cpus(root: Path, cpus: dict[int, Path]) -> set[int]:
    if atoms := sysfs.id_list(root / "sys/devices/cpu_atom/cpus"):
        return set(atoms)
    for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        ratings = {cpu: rating for cpu, folder in cpus.items() if (rating := sysfs.number(folder / name))}
        best = max(ratings.values(), default=0)
        if slow := {cpu for cpu, rating in ratings.items() if rating < _EFFICIENCY_BELOW * best}:
            return slow
    return set()
