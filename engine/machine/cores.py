"""Chooses the CPUs that threads are pinned to."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.settings import CORE_SETS
from rigtune.engine.machine.topology import Core, Topology

T = TypeVar("T")


@dataclass(frozen=True)
class Cpu:
    id: int
    core: Core
    sibling: int  # 0 for the first usable CPU of its core


@dataclass(frozen=True)
class CpuChoice:
    order: list[Cpu]  # n threads take the first n
    default_threads: int


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def choose_cpus(topology: Topology, cores: str, nodes: str | None) -> CpuChoice:
    usable = set(topology.allowed_cpus)
    if cores not in CORE_SETS:
        if refused := set(parse_ids(cores)) - usable:
            raise InputError(f"CPU {format_ids(refused)} is absent or not allowed. Choose from {format_ids(usable)}.")
        usable = set(parse_ids(cores))
    if nodes is not None:
        usable &= _cpus_of_nodes(topology, parse_ids(nodes))
        if not usable:
            with_cpus = format_ids(node.id for node in topology.nodes if set(node.cpus) & set(topology.allowed_cpus))
            raise InputError(f"Node {nodes} has none of the chosen CPUs. Add a node with CPUs, from {with_cpus}.")
    cpus = [
        Cpu(cpu, core, sibling)
        for core in topology.cores
        for sibling, cpu in enumerate(cpu for cpu in core.cpus if cpu in usable)
        if not (cores == "performance" and core.efficiency)
    ]
    if not cpus:
        raise InputError(f"CPUs {format_ids(usable)} are all efficiency cores. Use --cores physical.")

    def tier(cpu: Cpu) -> tuple[int, bool]:  # every core before any sibling, and fast cores before slow ones
        return cpu.sibling, cpu.core.efficiency

    order = [
        cpu for group in grouped(sorted(cpus, key=tier), tier) for cpu in _spread(group, ("package", "node", "l3"))
    ]
    count = sum(cpu.sibling == 0 for cpu in cpus) if cores in ("physical", "performance") else len(cpus)
    return CpuChoice(order, min(count, max(1, int(topology.cpu_quota or count))))


def _cpus_of_nodes(topology: Topology, wanted: tuple[int, ...]) -> set[int]:
    allowed = {node.id for node in topology.nodes if set(node.cpus) & set(topology.allowed_cpus)}
    allowed.update(topology.allowed_memory_nodes)
    if refused := set(wanted) - allowed:
        raise InputError(f"Node {format_ids(refused)} is absent or not allowed. Choose from {format_ids(allowed)}.")
    return {cpu for node in topology.nodes if node.id in wanted for cpu in node.cpus}


def _spread(cpus: list[Cpu], levels: Sequence[str]) -> list[Cpu]:
    """Deal CPUs out in turn at each level, so that any first few use as many paths to memory as they can."""
    if not levels:
        return cpus
    parts = [_spread(part, levels[1:]) for part in grouped(cpus, lambda cpu: getattr(cpu.core, levels[0]))]
    return [cpu for turn in zip_longest(*parts) for cpu in turn if cpu]
