"""A socket's memory bus, as a gauge against its ceiling, and the link between sockets."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainterPath, QPolygonF

from rigtune.engine.telemetry.overview.scene import Flow, Scene
from rigtune.widgets.charts.canvas import Canvas
from rigtune.widgets.machine.drawing import (
    draw_box,
    draw_path,
    draw_ring,
    fitting_style,
    line_at,
    pipe_colour,
    place_colour,
)
from rigtune.widgets.machine.map.part import BADGE_PITCH, Part
from rigtune.widgets.theme import TextStyle, mixed, theme

CAPTIONS_HEIGHT = 44  # above and below a gauge
_OPEN_DEGREES = 90
_WORDY_WIDTH = 105
_LANE_HEIGHT = 15
_FIGURE_STYLES: tuple[TextStyle, ...] = ("figure", "headline", "title", "heading", "small_strong")


@dataclass
class Gauge(Part):
    column: QRectF  # which its captions must keep within
    chip_edge: float

    def badge_at(self, earlier: int) -> QPointF:
        return self.area.topRight() + QPointF(-0.12, 0.12) * self.area.width() + QPointF(0, earlier * BADGE_PITCH)

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        colour = place_colour(scene, self.place)
        flow = scene.memory_flow(self.place)
        centre = self.area.center()
        bore = self.area.height() * 0.3
        neck = QRectF(QPointF(centre.x(), centre.y() - bore / 2), QPointF(self.chip_edge, centre.y() + bore / 2))
        canvas.bar(neck.normalized(), pipe_colour(colour), radius=0)
        if flow.share:
            inset = bore * (1 - min(1.0, flow.share)) / 2
            canvas.bar(neck.normalized().adjusted(0, inset, 0, -inset), mixed(colours.card, colour, 0.85), radius=0)
        draw_box(canvas, self.area, colours.card, mixed(colours.card, colour, 0.45), radius=self.area.width() / 2)
        draw_ring(canvas, self.area.adjusted(6, 6, -6, -6), flow.share, colour, _OPEN_DEGREES)
        is_narrow = self.column.width() < _WORDY_WIDTH
        figure, verdict, basis = _words(flow, scene, is_narrow)
        style = fitting_style("≈ 88.8", 0.8 * self.area.width(), *_FIGURE_STYLES)
        canvas.text(self.area.translated(0, -5), figure, colours.text, style, "centre")
        unit_top = self.area.height() / 2 + theme.font(style).pixelSize() / 2 - 6
        canvas.text(line_at(self.area, unit_top), "GB/s", colours.soft, side="centre")
        above = self.area.top() - self.column.top()
        if above >= 22:
            canvas.text(
                line_at(self.column, above - 24), "Memory" if is_narrow else "Memory bus", colours.soft, side="centre"
            )
        below = above + self.area.height() + 5
        canvas.text(line_at(self.column, below), verdict, colours.text, "small_strong", "centre")
        if above >= CAPTIONS_HEIGHT - 4:
            canvas.text(line_at(self.column, below + 17), basis, colours.muted, side="centre")


def _words(flow: Flow, scene: Scene, is_narrow: bool) -> tuple[str, str, str]:
    """In the gauge, and on two lines below it."""
    ceiling = flow.ceiling_bytes_per_second
    if flow.bytes_per_second is None and ceiling:
        return Flow(ceiling, None).text, "Its ceiling", "" if is_narrow else "traffic unread"
    if not ceiling:
        return flow.text, "Not measured" if flow.bytes_per_second is None else "No ceiling yet", ""
    if is_narrow:
        return flow.text, f"{flow.share:.0%} of", f"{'≥ ' if scene.limits.disturbed else ''}{ceiling / 1e9:.0f} GB/s"
    least = "at least " if scene.limits.disturbed else ""
    return flow.text, f"{flow.share:.0%} of ceiling", f"{least}{ceiling / 1e9:.1f} GB/s"


@dataclass
class Link(Part):
    """Between two sockets that lie side by side. With more sockets, each lane is all that its socket sends."""

    left: int
    right: int
    reach: float  # past its area on each side, to the chips

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        colours = theme.colours
        middle = self.area.height() / 2
        flows = [scene.link_flow(socket) for socket in (self.left, self.right)]
        has_traffic = any(flow.bytes_per_second is not None for flow in flows)
        canvas.text(
            line_at(self.area, middle - (64 if has_traffic else 44)), "Socket link", colours.soft, side="centre"
        )
        for socket, flow, direction in zip((self.left, self.right), flows, (1, -1), strict=True):
            y = self.area.center().y() - direction * (_LANE_HEIGHT / 2 + 3)
            self._draw_lane(canvas, y, direction, flow, place_colour(scene, f"socket {socket}"))
            if flow.bytes_per_second is not None:
                line = line_at(self.area, middle - direction * 33 - 9)
                canvas.text(line, f"{flow.text} GB/s", colours.text, "small_strong", "centre")
        distance = scene.topology.socket_distances().get((self.left, self.right))
        ceiling = flows[0].ceiling_bytes_per_second
        note = f"distance {distance}" if distance else ""
        if ceiling:
            note = f"{'of' if has_traffic else 'up to'} {ceiling / 1e9:.0f} GB/s"
        canvas.text(line_at(self.area, middle + (45 if has_traffic else 25)), note, colours.muted, side="centre")

    def _draw_lane(self, canvas: Canvas, y: float, direction: int, flow: Flow, colour: str) -> None:
        half = self.area.width() / 2 + self.reach
        start = self.area.center().x() - direction * half
        tip = self.area.center().x() + direction * half
        canvas.bar(QRectF(min(start, tip), y - _LANE_HEIGHT / 2, 2 * half, _LANE_HEIGHT), theme.colours.track, radius=0)
        if flow.bytes_per_second is None:
            colour = theme.colours.neutral_bar
        path = QPainterPath(QPointF(start, y))
        path.lineTo(tip - direction * 12, y)
        bore = max(1.5, (_LANE_HEIGHT - 2) * min(1.0, flow.share or 0))
        draw_path(canvas, path, colour, bore, dashes=(9, 3))
        back = tip - direction * 12
        canvas.painter.setPen(Qt.PenStyle.NoPen)
        canvas.painter.setBrush(QColor(colour))
        canvas.painter.drawPolygon(QPolygonF([QPointF(tip, y), QPointF(back, y - 7), QPointF(back, y + 7)]))
