"""A machine at one moment, with its past.

A part of it is named by a *place*: "socket 0" (its memory bus), "cores 0" and "slots 0" (of that socket), "node 1",
"dimm LABEL", "gpu PCI_ADDRESS", "link" or "system".
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from rigtune.engine.base.events import GpuHolding
from rigtune.engine.machine.gpus import Gpu, link_bytes_per_second
from rigtune.engine.machine.topology import Core, Node, Topology
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.engine.telemetry.monitor.bottleneck import Bottleneck, bottleneck_of
from rigtune.engine.telemetry.monitor.timeline import Timeline
from rigtune.engine.telemetry.readings import Bandwidth, CoreReading, Drop, GpuReading, Limits, MachineSample

Origin = Literal["live", "capture", "replayed", "synthetic"]


class Flow(NamedTuple):
    """Traffic against the most that its path can carry. Either may be unknown."""

    bytes_per_second: float | None
    ceiling_bytes_per_second: float | None
    is_estimated: bool = False

    @property
    def share(self) -> float | None:
        if self.bytes_per_second is None or not self.ceiling_bytes_per_second:
            return None
        return self.bytes_per_second / self.ceiling_bytes_per_second

    @property
    def text(self) -> str:
        """In GB/s."""
        if self.bytes_per_second is None:
            return "\N{EN DASH}"
        digits = 0 if self.bytes_per_second >= 100e9 else 1
        return f"{'≈ ' if self.is_estimated else ''}{self.bytes_per_second / 1e9:.{digits}f}"


class MemoryUse(NamedTuple):
    total_bytes: int | None
    model_bytes: int
    other_bytes: int | None


class Card(NamedTuple):
    """A GPU, with what is read of it and what the engine keeps on it."""

    gpu: Gpu
    reading: GpuReading | None
    holding: GpuHolding | None
    hit_rate: float | None  # of the expert cache, in this card's layers

    @property
    def place(self) -> str:
        return f"gpu {self.gpu.bus_id}"

    @property
    def name(self) -> str:
        name = self.reading.name if self.reading else self.gpu.name
        return name.removeprefix("NVIDIA ").removeprefix("GeForce ")

    @property
    def link(self) -> str | None:
        if self.reading and self.reading.link_generation and self.reading.link_width:
            return f"PCIe {self.reading.link_generation} x{self.reading.link_width}"
        return self.gpu.link

    @property
    def flow(self) -> Flow:
        """The busier direction, since each has the whole link."""
        reading = self.reading
        if not reading:
            return Flow(None, None)
        rates = [
            rate for rate in (reading.received_bytes_per_second, reading.sent_bytes_per_second) if rate is not None
        ]
        return Flow(max(rates, default=None), link_bytes_per_second(reading.link_generation, reading.link_width))

    @property
    def idle_bytes(self) -> int | None:
        if not self.reading or not self.reading.memory_total_bytes or self.reading.memory_used_bytes is None:
            return None
        held_bytes = self.holding.weight_bytes + self.holding.kv_bytes + self.holding.cache_bytes if self.holding else 0
        return max(0, self.reading.memory_total_bytes - max(self.reading.memory_used_bytes, held_bytes))


@dataclass(frozen=True)
class Scene:
    topology: Topology
    sample: MachineSample
    limits: Limits = field(default_factory=Limits)
    timeline: Timeline = field(default_factory=lambda: Timeline(1))
    origin: Origin = "live"
    diagnosis: Diagnosis | None = None  # until the machine has been examined
    bandwidth: Bandwidth | None = None
    drops: Sequence[Drop] = ()  # so far
    changed_at: Sequence[float] = ()  # when a job or a trial began

    @property
    def sockets(self) -> range:
        return range(len(self._packages))

    def cores_of(self, socket: int) -> list[Core]:
        return [core for core in self.topology.cores if core.package == self._packages[socket]]

    def nodes_of(self, socket: int | None) -> list[Node]:
        """With None, those that have no CPUs."""
        return [node for node in self.topology.host_nodes if self.node_sockets[node.id] == socket]

    def has_memory(self, socket: int) -> bool:
        """Its own, or a share of a node that spans sockets, as when the BIOS interleaves them."""
        node_ids = {core.node for core in self.cores_of(socket)}
        return any(node.memory_bytes != 0 for node in self.topology.nodes if node.id in node_ids)

    def cards_of(self, socket: int | None) -> list[Card]:
        """With None, those whose socket is unknown."""
        if len(self.sockets) == 1:
            return self.cards if socket == 0 else []
        return [card for card in self.cards if self.node_sockets.get(card.gpu.node) == socket]

    def reading_of(self, core: Core) -> CoreReading | None:
        return self._core_readings.get(core.cpus)

    def memory_flow(self, place: str) -> Flow:
        """Of a node or a socket."""
        scope, _, number = place.partition(" ")
        ceiling = self.limits.ceilings.get(place)
        traffic = self.sample.bandwidth
        if not traffic or (scope, traffic[0].scope) == ("node", "socket"):
            return Flow(None, ceiling)
        if scope == traffic[0].scope:
            parts = [part for part in traffic if part.place == place]
        else:
            parts = [part for part in traffic if self.node_sockets.get(part.id) == int(number)]
        if not parts and not traffic[0].is_estimated:  # the engine's estimate leaves out nodes that it does not read
            return Flow(None, ceiling)
        return Flow(sum(part.bytes_per_second for part in parts), ceiling, traffic[0].is_estimated)

    def link_flow(self, socket: int) -> Flow:
        """What it sends, against the fastest that another socket was measured to read its memory."""
        sent = next((part for part in self.sample.links if part.id == socket), None)
        remote_rates = [
            cell.bytes_per_second
            for cell in (self.bandwidth.matrix if self.bandwidth else ())
            if self.node_sockets.get(cell.memory_node) == socket != self.node_sockets.get(cell.cpu_node)
        ]
        ceiling = max(filter(None, remote_rates), default=None)
        return Flow(sent.bytes_per_second, ceiling, sent.is_estimated) if sent else Flow(None, ceiling)

    def memory_use(self, node: Node) -> MemoryUse:
        model_bytes = self.model_bytes.get(node.id, 0)
        free_bytes = self.sample.free_bytes.get(node.id)
        if not node.memory_bytes or free_bytes is None:
            return MemoryUse(node.memory_bytes, model_bytes, None)
        mapped = self.sample.process.model_bytes if self.sample.process and not self.sample.weight_bytes else None
        used_bytes = node.memory_bytes - free_bytes + (mapped or {}).get(node.id, 0)  # a mapped file counts as free
        return MemoryUse(node.memory_bytes, model_bytes, max(0, min(used_bytes, node.memory_bytes) - model_bytes))

    def model_share(self, node_ids: Sequence[int]) -> float | None:
        total_bytes = sum(self.model_bytes.values())
        return sum(self.model_bytes.get(node, 0) for node in node_ids) / total_bytes if total_bytes else None

    def node_ids_at(self, place: str) -> list[int]:
        """Of a node or a socket."""
        return self._node_ids.get(place, [])

    def name_of(self, place: str) -> str:
        """Of a node or a socket. A socket that is one node goes by the node's name, as it does on the map."""
        node_ids = self.node_ids_at(place)
        return f"node {node_ids[0]}" if len(node_ids) == 1 else place

    def colour_index(self, place: str) -> int | None:
        """A socket takes the colour of its first node."""
        node_ids = self.node_ids_at(place)
        return list(self.node_sockets).index(node_ids[0]) if node_ids else None

    @cached_property
    def bottleneck(self) -> Bottleneck:
        return bottleneck_of(self.sample, self.limits)

    @cached_property
    def model_bytes(self) -> dict[int, int]:
        host_ids = {node.id for node in self.topology.host_nodes}
        return {node: size_bytes for node, size_bytes in self.sample.model_bytes.items() if node in host_ids}

    @cached_property
    def node_sockets(self) -> dict[Any, int | None]:
        packages = {core.node: core.package for core in reversed(self.topology.cores)}
        return {
            node.id: self._packages.index(packages[node.id]) if node.id in packages else None
            for node in self.topology.nodes
        }

    @cached_property
    def cards(self) -> list[Card]:
        """Matched by PCI address. The driver may know a card that sysfs hides, as under WSL."""
        readings = {reading.bus_id: reading for reading in self.sample.gpus}
        holdings = (
            {holding.bus_id: holding for holding in self.sample.gpu_work.holdings} if self.sample.gpu_work else {}
        )
        gpus = {gpu.bus_id: gpu for gpu in self.topology.gpus}
        for bus_id, reading in readings.items():
            gpus.setdefault(bus_id, Gpu(bus_id, reading.name, None, None, index=reading.index))
        return [
            Card(gpu, readings.get(bus_id), holdings.get(bus_id), self._hit_rate(holdings.get(bus_id)))
            for bus_id, gpu in gpus.items()
        ]

    def _hit_rate(self, holding: GpuHolding | None) -> float | None:
        if not holding or not holding.cache_bytes or not self.sample.experts:
            return None
        rates = [rate for layer, rate in self.sample.experts.layer_hit_rates.items() if layer in holding.layers]
        return sum(rates) / len(rates) if rates else None

    @cached_property
    def _node_ids(self) -> dict[str, list[int]]:
        by_place: dict[str, list[int]] = {}
        for node, socket in self.node_sockets.items():
            for place in (f"node {node}", f"socket {socket}"):
                by_place.setdefault(place, []).append(node)
        return by_place

    @cached_property
    def _packages(self) -> list[int]:
        return self.topology.packages

    @cached_property
    def _core_readings(self) -> dict[tuple[int, ...], CoreReading]:
        return {reading.cpus: reading for reading in self.sample.cores}
