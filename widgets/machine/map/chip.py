"""A socket's cores, shaded by load, in a block for each node, or in one node for each L3 cache."""

from dataclasses import dataclass, field
from statistics import fmean

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import ceil_div, counted, format_bytes
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.topology import Core
from rigtune.engine.telemetry.monitor.series import core_load_series
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.subjects import Subject
from rigtune.widgets.charts.canvas import Canvas, text_width
from rigtune.widgets.machine.drawing import (
    Run,
    draw_aside,
    draw_box,
    draw_inside,
    draw_runs,
    ink_on,
    line_at,
    muted,
    place_colour,
    strong,
)
from rigtune.widgets.machine.history import draw_sparkline
from rigtune.widgets.machine.map.part import Part
from rigtune.widgets.theme import mixed, theme

_PADDING = 10
_LINE = 20
_CAPTION = 16
_BLOCK_GAP = 6
_MOST_BLOCKS = 8  # past this, the caches of a node fold into one block
_WIDEST_CELL = 1.7  # of its height
_FEW_CORES = 2  # whose cells may be twice as wide, to fill the chip
_TALLEST_CELL = 130
_LABELLED_CELL = 32  # the height from which a cell tells its load in figures
_CHARTED_CELL = 46
_CHARTED_SECONDS = 60
_EFFICIENCY_INSET = 0.1
_UNKNOWN_LOAD = 0.3  # the shade of a core that has no reading


def load_colour(colour: str, load: float) -> QColor:
    return mixed(theme.colours.raised, colour, round(0.13 + 0.87 * load**1.5, 2))


@dataclass
class Chip(Part):
    socket: int
    _cells: list[tuple[QRectF, Core]] = field(default_factory=list)
    _captions: list[tuple[QRectF, list[Core]]] = field(default_factory=list)

    def arrange(self, scene: Scene) -> "Chip":
        cores = sorted(scene.cores_of(self.socket), key=lambda core: (core.node or 0, core.l3 or 0, core.efficiency))
        blocks = grouped(cores, lambda core: (core.node, core.l3))
        if len(blocks) > _MOST_BLOCKS or len({core.node for core in cores}) > 1:
            blocks = grouped(cores, lambda core: core.node)
        room = self._inner.adjusted(0, _LINE + 4, 0, -_LINE - 2)
        caption = _CAPTION if len(blocks) > 1 else 0
        most = max(map(len, blocks))
        grids = [(across, columns) for across in range(1, len(blocks) + 1) for columns in range(1, most + 1)]

        def cell_size(grid: tuple[int, int]) -> tuple[float, float]:
            across, columns = grid
            down = ceil_div(len(blocks), across)
            width = (room.width() - (across - 1) * _BLOCK_GAP) / (across * columns)
            height = (room.height() - down * caption - (down - 1) * _BLOCK_GAP) / (down * ceil_div(most, columns))
            height = max(1.0, min(height, width, _TALLEST_CELL))
            return min(width, _WIDEST_CELL * height * (2 if len(cores) <= _FEW_CORES else 1)), height

        def merit(grid: tuple[int, int]) -> float:
            """Large cells, and full rows."""
            across, columns = grid
            width, height = cell_size(grid)
            return width * height * (1.15 if most % columns == 0 else 1) * (1.15 if len(blocks) % across == 0 else 1)

        across, columns = max(grids, key=merit)
        width, height = cell_size((across, columns))
        block_width = columns * width + _BLOCK_GAP
        block_height = caption + ceil_div(most, columns) * height + _BLOCK_GAP
        left = room.center().x() - (across * block_width - _BLOCK_GAP) / 2
        top = room.center().y() - (ceil_div(len(blocks), across) * block_height - _BLOCK_GAP) / 2
        gap = min(4.0, height / 6)
        for index, block in enumerate(blocks):
            corner = QPointF(left + index % across * block_width, top + index // across * block_height)
            if caption:
                self._captions.append((QRectF(corner.x() + gap / 2, corner.y(), columns * width, caption), block))
            for number, core in enumerate(block):
                cell = QRectF(number % columns * width, caption + number // columns * height, width, height)
                inset = gap / 2 + (_EFFICIENCY_INSET * height if core.efficiency else 0)
                self._cells.append((cell.translated(corner).adjusted(inset, inset, -inset, -inset), core))
        return self

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        edge = mixed(colours.card, place_colour(scene, f"socket {self.socket}"), 0.5)
        draw_box(canvas, self.area, colours.raised if theme.is_dark else colours.card, edge)
        node_ids = {core.node for _, core in self._cells}
        node_colours = {node: place_colour(scene, f"node {node}") for node in node_ids}
        allowed = set(scene.topology.allowed_cpus)
        smallest = min((cell for cell, _ in self._cells), key=QRectF.height)  # so that all cores look alike
        is_charted = smallest.height() >= _CHARTED_CELL and smallest.width() >= 1.4 * _CHARTED_CELL
        for cell, core in self._cells:
            reading = scene.reading_of(core)
            load = reading.load if reading else None
            fill = load_colour(node_colours[core.node], _UNKNOWN_LOAD if load is None else load)
            radius = min(5.0, cell.height() / 6)
            if allowed.isdisjoint(core.cpus):
                draw_box(canvas, cell, None, load_colour(node_colours[core.node], max(0.5, load or 0)), radius)
                continue
            if load is not None and is_charted:
                _draw_charted(canvas, scene, cell, core, load)
                continue
            canvas.bar(cell, fill, radius=radius)
            if smallest.height() >= _LABELLED_CELL:
                name = f"CPU {core.cpus[0]}"
                texts = (
                    (name, str(core.cpus[0]))
                    if load is None
                    else (f"{name}: {load:.0%}", f"{load:.0%}", f"{100 * load:.0f}")
                )
                draw_inside(canvas, cell, ink_on(fill), *texts)
        for area, block in self._captions:
            self._draw_caption(canvas, scene, area, block, node_colours[block[0].node])
        self._draw_figures(canvas, scene)

    def tip_at(self, point: QPointF, scene: Scene) -> str:
        for cell, core in self._cells:
            if cell.contains(point):
                reading = scene.reading_of(core)
                load = f"{reading.load:.0%} load" if reading and reading.load is not None else "load unavailable"
                clock = f"{reading.hz / 1e9:.2f} GHz" if reading and reading.hz else "clock unavailable"
                return f"CPU {format_ids(core.cpus)}: {load}, {clock}"
        return ""

    @property
    def _inner(self) -> QRectF:
        return self.area.adjusted(_PADDING, _PADDING - 3, -_PADDING, 3 - _PADDING)

    def _draw_caption(self, canvas: Canvas, scene: Scene, area: QRectF, block: list[Core], colour: str) -> None:
        if len({core.node for _, core in self._cells}) == 1:
            canvas.text(area, _cache_size(scene, block), theme.colours.muted)
        else:
            name = "No node" if block[0].node is None else f"Node {block[0].node}"
            canvas.text(area, name if text_width(name) <= area.width() else name.removeprefix("Node "), colour)

    def _draw_figures(self, canvas: Canvas, scene: Scene) -> None:
        cores = [core for _, core in self._cells]
        readings = list(filter(None, map(scene.reading_of, cores)))
        loads = [reading.load for reading in readings if reading.load is not None]
        clocks = [reading.hz for reading in readings if reading.hz]
        slow = sum(core.efficiency for core in cores)
        count = f"{len(cores) - slow}P + {slow}E cores" if slow else counted(len(cores), "core")
        title = f"Socket {self.socket}" if len(scene.nodes_of(self.socket)) == 1 else "CPU"
        header = line_at(self._inner, 0, _LINE)
        taken = draw_runs(canvas, header, Run(title, theme.colours.text, "strong"))
        draw_aside(canvas, header.adjusted(taken + 6, 0, 0, 0), count, counted(len(cores), "core"))
        footer = line_at(self._inner, self._inner.height() - _LINE, _LINE)
        if not loads:
            draw_runs(canvas, footer, muted(_cache_size(scene, cores)))
            return
        taken = draw_runs(canvas, footer, muted("Load"), strong(f"{fmean(loads):.0%}"))
        clock = f"{fmean(clocks) / 1e9:.1f} GHz" if clocks else ""
        cache = _cache_size(scene, cores)
        if scene.sample.cache_hit_rate is not None and len(scene.sockets) == 1:  # it is counted over all sockets
            cache = f"L3 hits {scene.sample.cache_hit_rate:.0%}"
        draw_aside(
            canvas, footer.adjusted(taken + 6, 0, 0, 0), "  ·  ".join(filter(None, (cache, clock))), clock or cache
        )


def _draw_charted(canvas: Canvas, scene: Scene, cell: QRectF, core: Core, load: float) -> None:
    """With room to spare, a core shows its last minute."""
    canvas.bar(cell, load_colour(place_colour(scene, f"node {core.node}"), 0.15 * load), radius=5)
    inner = cell.adjusted(7, 3, -7, -6)
    taken = draw_runs(canvas, line_at(inner, 0), strong(f"{load:.0%}"))
    draw_aside(canvas, line_at(inner, 0).adjusted(taken + 4, 0, 0, 0), f"CPU {core.cpus[0]}", str(core.cpus[0]))
    series = core_load_series(core.cpus, core.node)
    if series in scene.timeline.series:
        history = Subject("", "%", [series], top=100)
        draw_sparkline(canvas, inner.adjusted(0, 20, 0, 0), scene, history, _CHARTED_SECONDS)


def _cache_size(scene: Scene, cores: list[Core]) -> str:
    indices = {core.l3 for core in cores if core.l3 is not None}
    size_bytes = sum(scene.topology.l3_domains[index].size_bytes or 0 for index in indices)
    return f"L3 {format_bytes(size_bytes).replace('.0 ', ' ')}" if size_bytes else ""
