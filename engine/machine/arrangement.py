"""Turns settings into a CPU for each thread and homes for weights, on a given machine."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import cycle, islice

from rigtune.engine.base.events import Notice
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import counted
from rigtune.engine.machine.cores import Cpu, choose_cpus, grouped
from rigtune.engine.machine.memory.pages import Policy, on_nodes
from rigtune.engine.machine.topology import Topology


@dataclass(frozen=True)
class Home:
    """A place that holds a copy of the weights, or a slice of every matrix."""

    nodes: tuple[int, ...]
    policy: Policy
    share: float  # of each matrix's rows


@dataclass(frozen=True)
class PinnedThread:
    cpu: int
    node: int | None
    memory_node: int  # its own node, or the nearest with usable memory
    l3: int | None
    home: int  # the index of the one whose weights it reads


@dataclass(frozen=True)
class Arrangement:
    settings: Settings  # with the thread counts filled in
    decode: tuple[PinnedThread, ...]
    prompt: tuple[PinnedThread, ...]
    homes: tuple[Home, ...]
    node_cpus: dict[int, list[int]]  # by memory node, the chosen CPUs that fill its pages
    binds: bool  # there is more than one node to choose from
    spin_limit: int  # more threads than this share CPUs or run out of quota, and must not spin
    notices: tuple[Notice, ...]

    @property
    def rows_are_split(self) -> bool:
        return self.homes[0].share < 1

    @property
    def weight_layout(self) -> tuple[object, ...]:
        """Arrangements for which this is equal can use the same loaded weights."""
        return self.homes, self.settings.huge_pages

    def policy_on(self, nodes: tuple[int, ...]) -> Policy:
        return on_nodes(nodes) if self.binds else Policy()


def arrange(topology: Topology, settings: Settings) -> Arrangement:
    choice = choose_cpus(topology, settings.cores, settings.nodes)
    threads = settings.threads or choice.default_threads
    batch_threads = settings.batch_threads or threads
    settings = replace(settings, threads=threads, batch_threads=batch_threads)
    named = parse_ids(settings.nodes or "")
    memory = tuple(node for node in named if node in topology.allowed_memory_nodes) or topology.allowed_memory_nodes
    memory_of = {cpu.id: topology.nearest_memory(cpu.core.node, memory) for cpu in choice.order}
    decode = list(islice(cycle(choice.order), threads))
    prompt = list(islice(cycle(choice.order), batch_threads))

    binds = len(topology.allowed_memory_nodes) > 1
    homes = _homes(settings, decode, prompt, choice.order, memory_of, memory if named else ()) if binds else []
    homes = homes or [Home(tuple(sorted({memory_of[cpu.id] for cpu in decode})), Policy(), 1.0)]
    home_of = {node: index for index, home in enumerate(homes) for node in home.nodes}

    def pin_all(cpus: list[Cpu]) -> tuple[PinnedThread, ...]:
        # Neighbours in rank take over each other's work and gather at barriers, so they should share a cache.
        ordered = sorted(cpus, key=lambda cpu: (memory_of[cpu.id], cpu.core.l3 or 0, cpu.core.cpus, cpu.id))
        return tuple(pin(cpu, memory_of[cpu.id]) for cpu in ordered)

    def pin(cpu: Cpu, node: int) -> PinnedThread:
        home = home_of[topology.nearest_memory(node, tuple(home_of))]
        return PinnedThread(cpu.id, cpu.core.node, node, cpu.core.l3, home)

    # What a CPU of a node without memory touches goes where the kernel likes, such as to a node without CPUs.
    local = {cpu.id for cpu in choice.order if cpu.core.node == memory_of[cpu.id]}
    node_cpus = {
        memory_of[cpus[0]]: [cpu for cpu in cpus if cpu in local] or cpus for cpus in grouped(memory_of, memory_of.get)
    }
    spin_limit = min(len(choice.order), int(topology.cpu_quota or len(choice.order)))
    arranged = Arrangement(settings, pin_all(decode), pin_all(prompt), tuple(homes), node_cpus, binds, spin_limit, ())
    return replace(arranged, notices=tuple(_notices(topology, arranged, len(choice.order))))


def _homes(
    settings: Settings,
    decode: list[Cpu],
    prompt: list[Cpu],
    chosen: list[Cpu],
    memory_of: dict[int, int],
    named_memory: tuple[int, ...],
) -> list[Home]:
    def nodes_of(cpus: list[Cpu]) -> tuple[int, ...]:
        return tuple(sorted({memory_of[cpu.id] for cpu in cpus}))

    if settings.placement == "interleave":
        nodes = named_memory or nodes_of(chosen)
        return [Home(nodes, on_nodes(nodes), 1.0)]
    if settings.placement == "mirror":
        if settings.mirror_scope == "socket":
            copies = sorted({nodes_of(cpus) for cpus in grouped(decode + prompt, lambda cpu: cpu.core.package)})
        else:
            copies = [(node,) for node in nodes_of(decode + prompt)]
        return [Home(nodes, on_nodes(nodes), 1.0) for nodes in copies]
    if settings.placement == "row-split":
        # A slice needs threads in both phases. Decode is bound by memory, so its threads set the shares.
        nodes = nodes_of(min(decode, prompt, key=len))
        counts = Counter(memory_of[cpu.id] for cpu in decode if memory_of[cpu.id] in nodes)
        return [Home((node,), on_nodes((node,)), counts[node] / counts.total()) for node in nodes]
    return []


def _notices(topology: Topology, arranged: Arrangement, cpu_count: int) -> list[Notice]:
    settings = arranged.settings
    notices = []
    most = max(len(arranged.decode), len(arranged.prompt))
    if most > cpu_count:
        notices.append(Notice(f"{most} threads share {counted(cpu_count, 'allowed CPU')}, which will be slower."))
    elif topology.cpu_quota and most > max(1, topology.cpu_quota):
        notices.append(
            Notice(f"{most} threads exceed the quota of {topology.cpu_quota:g} CPUs, and will be throttled.")
        )
    if not arranged.binds:
        if settings.placement != "first-touch":
            notices.append(Notice(f"There is one memory node, so {settings.placement} changes nothing.", "note"))
        return notices
    threads = arranged.decode + arranged.prompt
    for node, memory_node in sorted(
        {(thread.node, thread.memory_node) for thread in threads if thread.node is not None}
    ):
        if node != memory_node:
            notices.append(Notice(f"Node {node} has no usable memory: its threads use node {memory_node}'s.", "note"))
    held = {node for home in arranged.homes for node in home.nodes}
    if settings.placement == "row-split" and (strangers := {thread.memory_node for thread in threads} - held):
        notices.append(
            Notice(
                f"Node {format_ids(strangers)} has threads for only one of prompts and decode, so it holds no slice "
                "and they read another node's. Raise the smaller thread count, or name fewer --nodes."
            )
        )
    unused = set(parse_ids(settings.nodes or "")).intersection(topology.allowed_memory_nodes)
    if unused := unused - {thread.memory_node for thread in threads} - held:
        notices.append(Notice(f"Node {format_ids(unused)} runs no threads, so it gets no weights.", "note"))
    return notices
