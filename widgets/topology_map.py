"""Sockets that contain nodes, which contain cache groups of cores, memory and GPUs. Nesting shows what is shared."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget

from rigtune.engine.idlist import format_ids
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.topology import Core, Node, Topology
from rigtune.engine.units import ceil_div, counted, format_bytes
from rigtune.widgets.colours import node_colour

_CORE_PIXELS, _CORE_PITCH_PIXELS, _MARGIN_PIXELS = 11, 14, 6
_CORES_PER_ROW = 16
_MOST_GROUPS_DRAWN = 8  # past this, a node's cache groups fold into one


class _Part(QPushButton):
    """A part that can be selected: a caption, over a square for each core that it has."""

    def __init__(self, caption: str, details: str, cores: Sequence[Core], topology: Topology) -> None:
        super().__init__()
        self.caption, self.details, self._cores, self._topology = caption, details, cores, topology
        self.setProperty("role", "part")
        self.setAccessibleName(details)

    def sizeHint(self) -> QSize:
        text = self.fontMetrics().size(0, self.caption)
        cores_width = min(len(self._cores), _CORES_PER_ROW) * _CORE_PITCH_PIXELS
        cores_height = ceil_div(len(self._cores), _CORES_PER_ROW) * _CORE_PITCH_PIXELS
        margins = 2 * _MARGIN_PIXELS
        return QSize(max(text.width(), cores_width) + margins, text.height() + cores_height + margins)

    minimumSizeHint = sizeHint

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        painter, metrics = QPainter(self), self.fontMetrics()
        painter.drawText(_MARGIN_PIXELS, _MARGIN_PIXELS + metrics.ascent(), self.caption)
        for index, core in enumerate(self._cores):
            row, column = divmod(index, _CORES_PER_ROW)
            colour = QColor(node_colour(core.node, self._topology))
            side = _CORE_PIXELS * (0.65 if core.efficiency else 1)
            painter.setPen(colour)
            painter.setBrush(colour if set(core.cpus) & set(self._topology.allowed_cpus) else Qt.BrushStyle.NoBrush)
            top = _MARGIN_PIXELS + metrics.height() + 2 + row * _CORE_PITCH_PIXELS
            painter.drawRect(QRectF(_MARGIN_PIXELS + column * _CORE_PITCH_PIXELS, top, side, side))


class TopologyMap(QWidget):
    selected = Signal(str)  # a part's details

    def show_topology(self, topology: Topology) -> None:
        self._topology, self.parts = topology, list[_Part]()
        sockets = grouped(sorted(topology.cores, key=lambda core: core.package), lambda core: core.package)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        for first in range(0, len(sockets), 2):
            row, pair = QHBoxLayout(), sockets[first : first + 2]
            row.addWidget(self._socket(pair[0]), 1)
            if len(pair) == 2:
                row.addWidget(self._link(pair[0][0].node, pair[1][0].node))
                row.addWidget(self._socket(pair[1]), 1)
            column.addLayout(row)
        with_cores = {core.node for core in topology.cores}
        rest: list[QWidget] = [self._node(node.id, []) for node in topology.nodes if node.id not in with_cores]
        rest += [self._part(gpu.name, gpu.describe()) for gpu in topology.gpus if gpu.node is None]
        if rest:
            column.addWidget(_box("socket", QLabel("Outside the sockets"), rest, columns=4))

    def _part(self, caption: str, details: str, cores: Sequence[Core] = ()) -> _Part:
        part = _Part(caption, details, cores, self._topology)
        part.clicked.connect(lambda: self.selected.emit(details))
        self.parts.append(part)
        return part

    def _find(self, node_id: int | None) -> Node | None:
        return next((node for node in self._topology.nodes if node.id == node_id), None)

    def _link(self, left: int | None, right: int | None) -> QLabel:
        node = self._find(left)
        distance = node.distances.get(right) if node and right is not None and right != left else None
        link = QLabel("⟷" + (f"\ndistance\n{distance}" if distance else ""), alignment=Qt.AlignmentFlag.AlignCenter)
        link.setProperty("role", "quiet")
        return link

    def _socket(self, cores: list[Core]) -> QFrame:
        nodes = [self._node(group[0].node, group) for group in grouped(cores, lambda core: core.node)]
        return _box("socket", QLabel(f"Socket {cores[0].package}: {counted(len(cores), 'core')}"), nodes, columns=2)

    def _node(self, node_id: int | None, cores: list[Core]) -> QFrame:
        groups = grouped(cores, lambda core: core.l3)
        parts = [self._cache_group(group) for group in (groups if len(groups) <= _MOST_GROUPS_DRAWN else [cores])]
        gpus = [gpu for gpu in self._topology.gpus if gpu.node == node_id and node_id is not None]
        parts += [self._part(gpu.name, gpu.describe()) for gpu in gpus]
        node = self._find(node_id)
        title = self._memory(node) if node else QLabel("No node")
        box = _box("node", title, parts, columns=1 if len(cores) > _CORES_PER_ROW and len(groups) == 1 else 2)
        box.setStyleSheet(f"#node {{ border-color: {node_colour(node_id, self._topology)}; }}")
        return box

    def _memory(self, node: Node) -> _Part:
        size = "size unavailable" if node.memory_bytes is None else format_bytes(node.memory_bytes)
        size = "no memory" if node.memory_bytes == 0 else size
        if any(gpu.memory_node == node.id for gpu in self._topology.gpus):
            size += " on a GPU"
        distances = ", ".join(f"{distance} to node {other}" for other, distance in node.distances.items())
        use = "" if node.id in self._topology.allowed_memory_nodes else " Weights cannot be placed here."
        details = f"Node {node.id}: {size}, CPUs {format_ids(node.cpus) or 'none'}.{use}"
        return self._part(f"Node {node.id}: {size}", f"{details} Distances: {distances or 'unavailable'}.")

    def _cache_group(self, cores: list[Core]) -> _Part:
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
        return self._part(cache or counted(len(cores), "core"), details, cores)


def _box(kind: str, title: QWidget, members: Sequence[QWidget], columns: int) -> QFrame:
    box = QFrame()
    box.setObjectName(kind)
    grid, columns = QGridLayout(box), max(1, min(columns, len(members)))
    grid.setContentsMargins(*[_MARGIN_PIXELS] * 4)
    grid.setSpacing(4)
    grid.addWidget(title, 0, 0, 1, columns)
    for index, member in enumerate(members):
        grid.addWidget(member, 1 + index // columns, index % columns)
    grid.setRowStretch(grid.rowCount(), 1)
    return box
