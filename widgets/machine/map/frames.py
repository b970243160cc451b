"""The panel around a socket's parts, and the legend below the map."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF

from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.telemetry.overview.modules import describe_population
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.charts.canvas import Canvas, text_width
from rigtune.widgets.machine.drawing import (
    Run,
    draw_box,
    draw_runs,
    heat_colour,
    heat_range,
    muted,
    place_colour,
    runs_width,
    strong,
)
from rigtune.widgets.machine.map.chip import load_colour
from rigtune.widgets.machine.map.part import BADGE_PITCH, Part
from rigtune.widgets.theme import mixed, theme

_RAMP_STEPS = 12
_LOAD_STEPS = 5
_WORDY_WIDTH = 540


@dataclass
class Panel(Part):
    socket: int | None  # None for what belongs to no socket
    header: QRectF

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        colour = place_colour(scene, "" if self.socket is None else f"socket {self.socket}")
        draw_box(canvas, self.area, mixed(colours.card, colour, 0.035), mixed(colours.card, colour, 0.32), radius=9)
        header = QRectF(self.header)
        if self.socket is None:
            canvas.text(header, "Without CPUs, or on no known socket", colours.soft, "strong")
            return
        if self._is_bottleneck(scene):
            header.setRight(self._draw_flag(canvas, colours.warning if scene.bottleneck.kind == "heat" else colour) - 8)
        nodes = scene.nodes_of(self.socket)
        title = Run(f"Socket {self.socket}", colours.text, "heading")
        if len(nodes) == 1:
            canvas.dot(QPointF(header.left() + 5, header.center().y()), 4, colour)
            header.setLeft(header.left() + 16)
            title = Run(f"Node {nodes[0].id}", colour, "heading")
        header.setLeft(header.left() + draw_runs(canvas, header, title) + 10)
        size_bytes = sum(node.memory_bytes or 0 for node in nodes)
        facts = [counted(len(nodes), "node") if len(nodes) > 1 else ""]
        facts.append(describe_population(scene, self.socket) or (format_bytes(size_bytes) if size_bytes else ""))
        canvas.text(header, "  ·  ".join(filter(None, facts)), colours.soft)

    def _is_bottleneck(self, scene: Scene) -> bool:
        place = scene.bottleneck.place
        return place == f"socket {self.socket}" or any(
            place == f"node {node.id}" for node in scene.nodes_of(self.socket)
        )

    def _draw_flag(self, canvas: Canvas, colour: str) -> float:
        width = text_width("Bottleneck", "small_strong") + 16
        flag = QRectF(self.header.right() - width, self.header.center().y() - 10, width, 20)
        canvas.bar(flag, mixed(theme.colours.card, colour, 0.16), radius=5)
        canvas.text(flag, "Bottleneck", colour, "small_strong", "centre")
        return flag.left()


@dataclass
class Legend(Part):
    def draw(self, canvas: Canvas, scene: Scene) -> None:
        area = QRectF(self.area)
        if not scene.sample.cores:
            text = "Waiting for the first readings." if scene.origin == "live" else "A capture holds no live readings."
            canvas.text(area, text, theme.colours.muted)
            return
        if scene.sample.hottest_dimm():
            cool_celsius, hot_celsius = heat_range(scene)
            meaning = (
                ", where this machine throttles"
                if scene.limits.throttle_celsius and area.width() > _WORDY_WIDTH
                else ""
            )
            self._say(canvas, area, strong("DIMM"), muted(f"{cool_celsius:.0f}"))
            for step in range(_RAMP_STEPS):
                swatch = QRectF(area.left() + 8 * step, area.center().y() - 4, 8.5, 8)
                canvas.bar(swatch, heat_colour(step / (_RAMP_STEPS - 1)), radius=0)
            area.setLeft(area.left() + 8 * _RAMP_STEPS + 8)
            self._say(canvas, area, muted(f"{hot_celsius:.0f} °C{meaning}"))
            area.setLeft(area.left() + 20)
        self._say(canvas, area, strong("Core"), muted("idle"))
        for step in range(_LOAD_STEPS):
            swatch = QRectF(area.left() + 15 * step, area.center().y() - 5, 13, 10)
            canvas.bar(swatch, load_colour(theme.colours.node(0), step / (_LOAD_STEPS - 1)), radius=2)
        area.setLeft(area.left() + 15 * _LOAD_STEPS + 5)
        self._say(canvas, area, muted("busy"))

    def _say(self, canvas: Canvas, area: QRectF, *runs: Run) -> None:
        """Moves the area's left edge past the words."""
        draw_runs(canvas, area, *runs)
        area.setLeft(min(area.right(), area.left() + runs_width(runs) + 7))


@dataclass
class System(Part):
    """Stands for the kernel and the watched process, and wears the findings that belong to no part."""

    def badge_at(self, earlier: int) -> QPointF:
        return QPointF(self.area.left() - 12 - earlier * BADGE_PITCH, self.area.center().y())

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        draw_box(canvas, self.area, theme.colours.raised, theme.colours.border, radius=5)
        canvas.text(
            self.area, "Virtual machine" if scene.topology.virtual else "System", theme.colours.soft, side="centre"
        )
