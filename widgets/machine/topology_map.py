"""Sockets that contain nodes, which contain cache groups of cores, memory and GPUs. Nesting shows what is shared."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QGridLayout, QHBoxLayout, QLabel, QVBoxLayout, QWidget

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.machine.memory.channels import populations
from rigtune.engine.machine.topology import Core, Node, Topology
from rigtune.engine.telemetry.readings import DimmReading
from rigtune.widgets.colours import NEUTRAL, node_colour
from rigtune.widgets.machine.map_part import MARGIN_PIXELS, MARKS_PER_ROW, Mark, Part

_EFFICIENCY_SIZE = 0.65
_MOST_GROUPS_DRAWN = 8  # past this, a node's cache groups fold into one


class TopologyMap(QWidget):
    selected = Signal(str)  # a part's details

    def __init__(self) -> None:
        super().__init__()
        self._drawing, self._holder = QWidget(), QVBoxLayout(self)
        self._holder.setContentsMargins(0, 0, 0, 0)

    def show_topology(self, topology: Topology, temperatures: Sequence[DimmReading] = ()) -> None:
        self._topology, self._temperatures, self.parts = topology, temperatures, list[Part]()
        self._drawing.hide()
        self._drawing.deleteLater()
        self._drawing = QWidget()
        self._holder.addWidget(self._drawing)
        sockets = grouped(sorted(topology.cores, key=lambda core: core.package), lambda core: core.package)
        column = QVBoxLayout(self._drawing)
        column.setContentsMargins(0, 0, 0, 0)
        distances = topology.socket_distances()
        for first in range(0, len(sockets), 2):
            row, pair = QHBoxLayout(), sockets[first : first + 2]
            row.addWidget(self._socket(pair[0]), 1)
            if len(sockets) == 2:
                row.addWidget(_arrow(distances[0, 1]))
            if len(pair) == 2:
                row.addWidget(self._socket(pair[1]), 1)
            column.addLayout(row)
        if len(sockets) > 2:  # more pairs than a row has gaps
            links = [self._link(*pair, distance) for pair, distance in distances.items()]
            column.addWidget(_box("socket", QLabel("Between sockets"), links, columns=6))
        with_cores = {core.node for core in topology.cores}
        rest: list[QWidget] = [self._node(node.id, []) for node in topology.nodes if node.id not in with_cores]
        rest += [self._gpu(gpu) for gpu in topology.gpus if gpu.node not in with_cores - {None}]
        rest += self._slots(None)
        if rest:
            column.addWidget(_box("socket", QLabel("Without CPUs, or on no known socket"), rest, columns=4))

    def _part(self, caption: str, details: str, marks: Sequence[Mark] = ()) -> Part:
        part = Part(caption, details, marks)
        part.clicked.connect(lambda: self.selected.emit(details))
        self.parts.append(part)
        return part

    def _find(self, node_id: int | None) -> Node | None:
        return next((node for node in self._topology.nodes if node.id == node_id), None)

    def _link(self, first: int, second: int, distance: int | None) -> Part:
        caption = f"{first} ⟷ {second}: distance {distance or 'unknown'}"
        return self._part(caption, f"Sockets {caption}. On the firmware's scale, a node's own memory is at 10.")

    def _socket(self, cores: list[Core]) -> QFrame:
        nodes = [self._node(group[0].node, group) for group in grouped(cores, lambda core: core.node)]
        socket = self._topology.packages.index(cores[0].package)
        title = QLabel(f"Socket {socket}: {counted(len(cores), 'core')}")
        return _box("socket", title, nodes, columns=2, below=self._slots(socket))

    def _slots(self, socket: int | None) -> list[Part]:
        """Firmware ties a slot to a socket, and not to a node."""
        topology = self._topology
        slots = [slot for slot in topology.slots if slot.socket == socket]
        sensors = [dimm for dimm in self._temperatures if dimm.socket == socket and dimm.celsius]
        if not slots and not sensors:
            return []
        filled = [slot for slot in slots if slot.size_bytes]
        facts = [f"{len(filled)} of {counted(len(slots), 'slot')}"] if slots else []
        if socket is not None and (placed := populations(topology)) and placed[socket].channel_bytes:
            facts.append(f"{placed[socket].filled_channels} of {placed[socket].channels or 'unknown'} channels")
        if speed := min(filter(None, (slot.configured_mts for slot in filled)), default=None):
            facts.append(f"{speed} MT/s")
        if sensors:
            facts.append(f"hottest {max(dimm.celsius or 0 for dimm in sensors):.0f} °C")
        details = [*(slot.describe() for slot in slots), *(f"{dimm.label}: {dimm.celsius:.0f} °C" for dimm in sensors)]
        marks = [Mark(NEUTRAL, bool(slot.size_bytes), width=0.55) for slot in slots]
        return [self._part(f"DIMMs: {', '.join(facts)}", "; ".join(details) + ".", marks)]

    def _gpu(self, gpu: Gpu) -> Part:
        own_memory = None if gpu.memory_node is None else f"Its memory is node {gpu.memory_node}"
        return self._part("\n".join(filter(None, (f"GPU {gpu.index}", gpu.name, gpu.link, own_memory))), gpu.describe())

    def _node(self, node_id: int | None, cores: list[Core]) -> QFrame:
        groups = grouped(cores, lambda core: core.l3)
        parts = [self._cache_group(group) for group in (groups if len(groups) <= _MOST_GROUPS_DRAWN else [cores])]
        gpus = [gpu for gpu in self._topology.gpus if gpu.node == node_id and node_id is not None and cores]
        parts += map(self._gpu, gpus)
        node = self._find(node_id)
        title = self._memory(node) if node else QLabel("No node")
        box = _box("node", title, parts, columns=1 if len(cores) > MARKS_PER_ROW and len(groups) == 1 else 2)
        box.setStyleSheet(f"#node {{ border-color: {node_colour(node_id, self._topology)}; }}")
        return box

    def _memory(self, node: Node) -> Part:
        size = "size unavailable" if node.memory_bytes is None else format_bytes(node.memory_bytes)
        size = "no memory" if node.memory_bytes == 0 else size
        if any(gpu.memory_node == node.id for gpu in self._topology.gpus):
            size += " on a GPU"
        distances = ", ".join(f"{distance} to node {other}" for other, distance in node.distances.items())
        use = "" if node.id in self._topology.allowed_memory_nodes else " Weights cannot be placed here."
        details = f"Node {node.id}: {size}, CPUs {format_ids(node.cpus) or 'none'}.{use}"
        return self._part(f"Node {node.id}: {size}", f"{details} Distances: {distances or 'unavailable'}.")

    def _cache_group(self, cores: list[Core]) -> Part:
        domains = [self._topology.l3_domains[l3] for l3 in {core.l3 for core in cores} if l3 is not None]
        times = f"{len(domains)} x " if len(domains) > 1 else ""
        cache = f"L3 {times}{format_bytes(domains[0].size_bytes)}" if domains and domains[0].size_bytes else ""
        cpus = {cpu for core in cores for cpu in core.cpus}
        details = f"{counted(len(cores), 'core')} with {counted(len(cpus), 'thread')}: CPUs {format_ids(cpus)}."
        if slow := sum(core.efficiency for core in cores):
            details += f" {slow} are efficiency cores, drawn small."
        if barred := cpus.difference(self._topology.allowed_cpus):
            details += f" This process may not use CPUs {format_ids(barred)}; unusable cores are hollow."
        details += f" Cache: {cache or 'unavailable'}."
        return self._part(cache or counted(len(cores), "core"), details, list(map(self._core_mark, cores)))

    def _core_mark(self, core: Core) -> Mark:
        size = _EFFICIENCY_SIZE if core.efficiency else 1
        usable = not set(core.cpus).isdisjoint(self._topology.allowed_cpus)
        return Mark(node_colour(core.node, self._topology), usable, size, size)


def _arrow(distance: int | None) -> QLabel:
    arrow = QLabel("⟷" + (f"\ndistance\n{distance}" if distance else ""), alignment=Qt.AlignmentFlag.AlignCenter)
    arrow.setProperty("role", "quiet")
    return arrow


def _box(kind: str, title: QWidget, members: Sequence[QWidget], columns: int, below: Sequence[QWidget] = ()) -> QFrame:
    box = QFrame()
    box.setObjectName(kind)
    grid, columns = QGridLayout(box), max(1, min(columns, len(members)))
    grid.setContentsMargins(*[MARGIN_PIXELS] * 4)
    grid.setSpacing(4)
    grid.addWidget(title, 0, 0, 1, columns)
    for index, member in enumerate(members):
        grid.addWidget(member, 1 + index // columns, index % columns)
    for member in below:
        grid.addWidget(member, grid.rowCount(), 0, 1, columns)
    grid.setRowStretch(grid.rowCount(), 1)
    return box
