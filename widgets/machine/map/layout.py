"""Where the parts of a machine go. Sockets lie two abreast and face each other, with their link between them."""

from dataclasses import dataclass
from typing import NamedTuple

from PySide6.QtCore import QRectF, QSizeF

from rigtune.engine.base.units import ceil_div
from rigtune.engine.telemetry.overview.modules import channels_of
from rigtune.engine.telemetry.overview.scene import Card, Scene
from rigtune.widgets.machine.map import gpus, nodes
from rigtune.widgets.machine.map.buses import CAPTIONS_HEIGHT, Gauge, Link
from rigtune.widgets.machine.map.chip import Chip
from rigtune.widgets.machine.map.frames import Legend, Panel, System
from rigtune.widgets.machine.map.modules import Bank, Pipes, Stick, arrange_sticks, bank_area, bank_body
from rigtune.widgets.machine.map.part import Part

_LEAST_SCALE = 0.84
_MOST_SCALE = 1.6
_ROOMY_SCALE = 0.96  # below which the tight spacing is taken instead
_LEGEND_HEIGHT = 30
_LINK_WIDTH = 84
_LANES_WIDTH = 104
_SYSTEM_WIDTH = 108
_STEEPEST = 2.2  # the height of the modules over their distance from the bus, past which pipes cross its captions
_STICK_PITCH = 22
_LOOSE_STICK_HEIGHT = 26  # of a module on no known socket


class Spacing(NamedTuple):
    padding: float
    header: float
    gap: float
    least_top: float  # the height of the row of modules, bus and cores
    node_height: float
    gpu_height: float
    width: float  # that two sockets abreast want


_ROOMY = Spacing(13, 42, 16, 190, nodes.FULL_HEIGHT, gpus.FULL_HEIGHT, 990)
_TIGHT = Spacing(9, 32, 9, 136, nodes.SHORT_HEIGHT, gpus.SHORT_HEIGHT, 860)


@dataclass
class Arrangement:
    parts: list[Part]  # in the order of drawing
    scale: float
    least_height: float  # in pixels, below which the map must scroll


def shape_of(scene: Scene) -> object:
    """All that an arrangement depends on, besides the size."""
    sensors = [(dimm.label, dimm.socket) for dimm in scene.sample.dimms]
    cards = [(card.place, card.reading is None) for card in scene.cards]
    return (scene.topology, sensors, cards, _has_node_traffic(scene))


def arrange(scene: Scene, size: QSizeF) -> Arrangement:
    """The whole map is scaled, so that it fills a large window and fits a small one."""
    roomy = _Arranger(scene, _ROOMY)
    tight = _Arranger(scene, _TIGHT)
    arranger = roomy if roomy.scale_in(size) >= _ROOMY_SCALE else tight
    scale = min(max(arranger.scale_in(size), _LEAST_SCALE), _MOST_SCALE if arranger is roomy else 1.0)
    parts = arranger.parts_in(QRectF(0, 0, size.width() / scale, max(size.height() / scale, arranger.height)))
    return Arrangement(parts, scale, _LEAST_SCALE * tight.height)


def _has_node_traffic(scene: Scene) -> bool:
    by_node = any(part.scope == "node" for part in scene.sample.bandwidth)
    return by_node or any(f"node {node.id}" in scene.limits.ceilings for node in scene.topology.nodes)


def _span(row: QRectF, start: float, width: float, is_mirrored: bool) -> QRectF:
    """`start` is counted from the panel's outer side."""
    left = row.right() - start - width if is_mirrored else row.left() + start
    return QRectF(left, row.top(), width, row.height())


def _grid(area: QRectF, count: int, columns: int, gap: float) -> list[QRectF]:
    rows = ceil_div(count, columns)
    width = (area.width() + gap) / columns
    height = (area.height() + gap) / max(1, rows)
    corners = [
        (area.left() + index % columns * width, area.top() + index // columns * height) for index in range(count)
    ]
    return [QRectF(left, top, width - gap, height - gap) for left, top in corners]


def _grid_height(count: int, columns: int, height: float, gap: float) -> float:
    """With the gap before it."""
    return ceil_div(count, columns) * (height + gap)


class _Arranger:
    def __init__(self, scene: Scene, spacing: Spacing) -> None:
        self._scene = scene
        self._spacing = spacing
        self._abreast = min(2, len(scene.sockets))
        self._columns = 4 // self._abreast  # of nodes, in a socket's panel
        self._loose_modules = [module for channel in channels_of(scene, None) for module in channel]
        self._nodes_height = max(map(self._height_of_nodes, scene.sockets))
        self._gpus_height = max(map(self._height_of_gpus, scene.sockets))
        panel_height = spacing.header + spacing.least_top + self._nodes_height + self._gpus_height + spacing.padding
        sockets_height = _grid_height(len(scene.sockets), self._abreast, panel_height, spacing.gap) - spacing.gap
        self.height = sockets_height + self._height_of_rest() + _LEGEND_HEIGHT

    def scale_in(self, size: QSizeF) -> float:
        width = self._spacing.width * (1 if self._abreast == 2 else 0.8)
        return min(size.width() / width, size.height() / self.height)

    def parts_in(self, area: QRectF) -> list[Part]:
        gap = self._spacing.gap
        legend = QRectF(area.left(), area.bottom() - 24, area.width(), 20)
        system = QRectF(legend.right() - _SYSTEM_WIDTH - 4, legend.top(), _SYSTEM_WIDTH, legend.height())
        parts: list[Part] = [Legend(legend.adjusted(0, 0, -_SYSTEM_WIDTH - 70, 0), "")]
        sockets = area.adjusted(0, 0, 0, -_LEGEND_HEIGHT - self._height_of_rest())
        rows = _grid(sockets, ceil_div(len(self._scene.sockets), self._abreast), 1, gap)
        for index, row in enumerate(rows):
            parts += self._row(row, self._scene.sockets[self._abreast * index :][: self._abreast])
        if self._height_of_rest():
            parts += self._rest(QRectF(area.left(), sockets.bottom() + gap, area.width(), self._height_of_rest() - gap))
        return [*parts, System(system, "system")]

    def _row(self, row: QRectF, sockets: range) -> list[Part]:
        if self._abreast == 1:
            return self._socket(row, sockets[0], is_mirrored=False)
        left, right = _grid(row, 2, 2, _LINK_WIDTH)
        parts = self._socket(left, sockets[0], is_mirrored=False)
        if len(sockets) == 2:
            parts += self._socket(right, sockets[1], is_mirrored=True)
            middle = self._top_of(left).center().y()
            between = QRectF(left.right() + 2, middle - 68, _LINK_WIDTH - 4, 136)
            parts.append(Link(between, "link", sockets[0], sockets[1], reach=self._spacing.padding + 2))
        return parts

    def _top_of(self, panel: QRectF) -> QRectF:
        spacing = self._spacing
        below = spacing.padding + self._nodes_height + self._gpus_height
        return panel.adjusted(spacing.padding, spacing.header, -spacing.padding, -below)

    def _frame(self, panel: QRectF, socket: int | None) -> Panel:
        padding = self._spacing.padding
        header = QRectF(panel.left() + padding, panel.top(), panel.width() - 2 * padding, self._spacing.header)
        return Panel(panel, "", socket, header)

    def _socket(self, panel: QRectF, socket: int, is_mirrored: bool) -> list[Part]:
        gap = self._spacing.gap
        top = self._top_of(panel)
        has_gpus = bool(self._scene.cards_of(socket))
        below = QRectF(top.left(), top.bottom() + gap, top.width(), max(0.0, self._height_of_nodes(socket) - gap))
        nodes_width = top.width() - (_LANES_WIDTH if has_gpus else 0)
        return [
            self._frame(panel, socket),
            *self._memory_path(top, socket, is_mirrored),
            *self._nodes(_span(below, 0, nodes_width, is_mirrored), socket),
            *(self._gpu_bay(top, socket, is_mirrored) if has_gpus else []),
        ]

    def _memory_path(self, top: QRectF, socket: int, is_mirrored: bool) -> list[Part]:
        """Modules, the bus and the cores, in the order that data passes them."""
        modules_width = min(150, 0.25 * top.width())
        chip_width = (0.365 if self._abreast == 2 else 0.46) * top.width()
        between = top.width() - modules_width - chip_width
        if self._abreast == 2:  # the bus lies against the chip, which leaves the pipes room to bend
            bus_width = min(0.7 * between + 4, 190)
            pipes_width = between - bus_width - 4
        else:
            bus_width = 0.6 * between
            pipes_width = 0.7 * (between - bus_width)
        chip = _span(top, top.width() - chip_width, chip_width, is_mirrored)
        bus = _span(top, modules_width + pipes_width, bus_width, is_mirrored)
        size = max(62.0, min(bus_width - 16, top.height() - 2 * CAPTIONS_HEIGHT, 150))
        ring = QRectF(bus.center().x() - size / 2, bus.center().y() - size / 2, size, size)
        return [
            *self._modules(_span(top, 0, modules_width, is_mirrored), ring, socket, is_mirrored),
            Gauge(ring, f"socket {socket}", bus, chip.right() if is_mirrored else chip.left()),
            Chip(chip, f"cores {socket}", socket).arrange(self._scene),
        ]

    def _gpu_bay(self, top: QRectF, socket: int, is_mirrored: bool) -> list[Part]:
        """The cards, and the lanes that run down to them past the nodes."""
        cards = self._scene.cards_of(socket)
        bay_top = top.bottom() + self._nodes_height + self._spacing.gap
        bay = QRectF(top.left(), bay_top, top.width(), self._height_of_gpus(socket) - self._spacing.gap)
        between = QRectF(top.bottomLeft(), bay.topRight())
        lanes = _span(between, top.width() - _LANES_WIDTH + 14, _LANES_WIDTH - 14, is_mirrored)
        x = lanes.right() - 7 if is_mirrored else lanes.left() + 7
        rail = QRectF(x - 28, bay_top - 4, 56, 4)
        if len(cards) > 1:
            rail = QRectF(bay.left() + 20, bay_top - 4, bay.width() - 40, 4)
        return [
            gpus.Lanes(lanes, "", socket, x, rail, "right" if is_mirrored else "left"),
            *self._cards(bay, cards, self._gpu_columns(cards), names_links=len(cards) > 1),
        ]

    def _modules(self, column: QRectF, ring: QRectF, socket: int, is_mirrored: bool) -> list[Part]:
        channels = channels_of(self._scene, socket)
        if not channels:
            bank = Bank(bank_area(column), f"slots {socket}", socket)
            has_memory = self._scene.has_memory(socket)
            return [Pipes(column, "", socket, [(bank_body(bank.area), has_memory)], ring), bank]
        tallest = max(_STEEPEST * abs(ring.center().x() - column.center().x()), _STICK_PITCH * len(channels))
        inset = max(0.0, column.height() - tallest) / 2
        column = column.adjusted(0, inset, 0, -inset)
        arranged = arrange_sticks(column, channels, is_mirrored)
        ends = [
            (sticks[0].area.united(sticks[-1].area), not all(stick.module.is_empty for stick in sticks))
            for sticks in arranged
        ]
        return [Pipes(column, "", socket, ends, ring), *(stick for sticks in arranged for stick in sticks)]

    def _node_height(self, socket: int | None) -> float:
        if socket is not None and len(self._scene.nodes_of(socket)) == 1:
            return self._spacing.node_height
        has_traffic = socket is not None and _has_node_traffic(self._scene)
        return nodes.SHORT_HEIGHT + (nodes.TRAFFIC_HEIGHT if has_traffic else 0)

    def _height_of_nodes(self, socket: int | None) -> float:
        columns = 4 if socket is None else self._columns
        return _grid_height(len(self._scene.nodes_of(socket)), columns, self._node_height(socket), self._spacing.gap)

    def _nodes(self, area: QRectF, socket: int | None) -> list[Part]:
        own = self._scene.nodes_of(socket)
        is_named = socket is None or len(own) > 1
        columns = max(1, min(len(own), 4 if socket is None else self._columns))
        parts: list[Part] = []
        for node, cell in zip(own, _grid(area, len(own), columns, self._spacing.gap), strict=True):
            parts.append(nodes.NodeMemory(cell, f"node {node.id}", node, is_named))
            if is_named and self._node_height(socket) > nodes.SHORT_HEIGHT:
                parts.append(nodes.NodeTraffic(cell.adjusted(0, nodes.SHORT_HEIGHT + 1, 0, 0), "", node))
        return parts

    def _gpu_columns(self, cards: list[Card]) -> int:
        """Four go two by two, and not three and one."""
        most = 3 if self._abreast == 2 else 4
        return ceil_div(len(cards), ceil_div(len(cards), most)) if cards else 1

    def _height_of_gpus(self, socket: int | None) -> float:
        cards = self._scene.cards_of(socket)
        columns = 4 if socket is None else self._gpu_columns(cards)
        is_full = len(cards) <= columns and any(card.reading for card in cards)
        height = self._spacing.gpu_height if is_full else gpus.SHORT_HEIGHT
        return _grid_height(len(cards), columns, height, self._spacing.gap)

    def _cards(self, area: QRectF, cards: list[Card], columns: int, names_links: bool) -> list[Part]:
        cells = _grid(area, len(cards), max(1, min(len(cards), columns)), self._spacing.gap)
        cells = [cell.adjusted(0, 0, 0, 0.01) for cell in cells]  # or rounding could make a full card a short one
        return [gpus.GpuCard(cell, card.place, names_links) for card, cell in zip(cards, cells, strict=True)]

    def _height_of_loose_modules(self) -> float:
        rows = ceil_div(len(self._loose_modules), 6)
        return rows * _LOOSE_STICK_HEIGHT + self._spacing.gap if rows else 0.0

    def _height_of_rest(self) -> float:
        """Of the panel for what belongs to no socket, with the gap before it."""
        content = self._height_of_nodes(None) + self._height_of_gpus(None) + self._height_of_loose_modules()
        return content + self._spacing.header + self._spacing.padding if content else 0.0

    def _rest(self, panel: QRectF) -> list[Part]:
        spacing = self._spacing
        area = panel.adjusted(spacing.padding, spacing.header, -spacing.padding, 0)

        def take(height: float) -> QRectF:
            taken = QRectF(area.left(), area.top(), area.width(), max(0.0, height - spacing.gap))
            area.setTop(area.top() + height)
            return taken

        parts = [self._frame(panel, None), *self._nodes(take(self._height_of_nodes(None)), None)]
        parts += self._cards(take(self._height_of_gpus(None)), self._scene.cards_of(None), 4, names_links=True)
        cells = _grid(take(self._height_of_loose_modules()), len(self._loose_modules), 6, 4)
        return parts + [
            Stick(cell, module.place, module) for module, cell in zip(self._loose_modules, cells, strict=True)
        ]
