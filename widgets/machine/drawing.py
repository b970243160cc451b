"""Shapes and colours that the map, the key figures and the findings share."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainterPath, QPen

from rigtune.engine.telemetry.doctor.verdicts import Severity
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.widgets.charts.canvas import Canvas, Side, text_width
from rigtune.widgets.theme import TextStyle, mixed, theme
from rigtune.widgets.theme.colours import DARK

BADGE_SIZE = 18
_WORD_GAP = 5
_COPPER = "#b56a3a"
_HEAT_SPAN_CELSIUS = 24
_MIDDLE_HEAT = 0.65
_USUAL_LIMIT_CELSIUS = 85  # up to which modules are specified


class Run(NamedTuple):
    """Words in one style."""

    text: str
    colour: str
    style: TextStyle = "small"


def muted(text: str) -> Run:
    return Run(text, theme.colours.muted)


def strong(text: str) -> Run:
    return Run(text, theme.colours.text, "small_strong")


def runs_width(runs: Sequence[Run]) -> float:
    return sum(text_width(run.text, run.style) + _WORD_GAP for run in runs) - _WORD_GAP


def draw_runs(canvas: Canvas, area: QRectF, *runs: Run, side: Side = "left") -> float:
    """One line, without the last runs if they do not fit. Return the width that it took."""
    kept = [run for run in runs if run.text]
    while len(kept) > 1 and runs_width(kept) > area.width():
        kept.pop()
    width = min(area.width(), runs_width(kept)) if kept else 0.0
    left = area.left() + (area.width() - width) * {"left": 0, "centre": 0.5, "right": 1}[side]
    for run in kept:
        canvas.text(QRectF(left, area.top(), area.right() - left, area.height()), run.text, run.colour, run.style)
        left += text_width(run.text, run.style) + _WORD_GAP
    return width


def draw_aside(canvas: Canvas, area: QRectF, *choices: str) -> None:
    """At the right, the first of these that fits whole, if any does."""
    text = next((text for text in choices if text_width(text) <= area.width()), "")
    canvas.text(area, text, theme.colours.muted, side="right")


def fitting_style(text: str, width: float, *styles: TextStyle) -> TextStyle:
    """The first in which the text fits, or else the last."""
    return next((style for style in styles if text_width(text, style) <= width), styles[-1])


def line_at(area: QRectF, top: float, height: float = 18) -> QRectF:
    """As wide as the area, and this far below its top."""
    return QRectF(area.left(), area.top() + top, area.width(), height)


def draw_box(
    canvas: Canvas, area: QRectF, fill: str | QColor | None, edge: str | QColor, radius: float = 7, dashed: bool = False
) -> None:
    canvas.painter.setPen(QPen(QColor(edge), 1, Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine))
    canvas.painter.setBrush(QColor(fill) if fill else Qt.BrushStyle.NoBrush)
    canvas.painter.drawRoundedRect(area.adjusted(0.5, 0.5, -0.5, -0.5), radius, radius)


def draw_path(
    canvas: Canvas, path: QPainterPath, colour: str | QColor, width: float, dashes: Sequence[float] = ()
) -> None:
    pen = QPen(QColor(colour), width, c=Qt.PenCapStyle.FlatCap)
    if dashes:
        pen.setDashPattern([length / width for length in dashes])
    canvas.painter.strokePath(path, pen)


def draw_ring(canvas: Canvas, area: QRectF, share: float | None, colour: str, open_degrees: int = 0) -> None:
    """It fills clockwise, from the top, or from an opening at the bottom."""
    thickness = max(4.0, area.width() / 14)
    arc = area.adjusted(thickness / 2, thickness / 2, -thickness / 2, -thickness / 2)
    start_degrees = 270 - open_degrees / 2 if open_degrees else 90
    for filled, ink in ((1.0, theme.colours.track), (min(1.0, share or 0), colour)):
        if filled > 0:
            canvas.painter.setPen(QPen(QColor(ink), thickness, c=Qt.PenCapStyle.RoundCap))
            canvas.painter.drawArc(arc, round(16 * start_degrees), round(-16 * filled * (360 - open_degrees)))


def draw_segments(canvas: Canvas, area: QRectF, segments: Sequence[tuple[float, str]]) -> list[QRectF]:
    """Shares of a bar, each in its colour. Return where each lies, and last the part that is left."""
    radius = min(3.0, area.height() / 2)
    canvas.bar(area, theme.colours.track, radius=radius)
    places = []
    left = area.left()
    for share, colour in segments:
        width = min(max(0.0, share) * area.width(), area.right() - left)
        places.append(QRectF(left, area.top(), width, area.height()))
        if width > 1.5:
            canvas.bar(places[-1].adjusted(0, 0, -1, 0), colour, radius=min(2.0, radius))
        left += width
    return [*places, QRectF(left, area.top(), area.right() - left, area.height())]


def draw_inside(canvas: Canvas, area: QRectF, colour: str, *choices: str) -> None:
    """The first of these texts that fits, if any does."""
    for text in choices:
        if text_width(text, "small_strong") + 8 <= area.width():
            canvas.text(area, text, colour, "small_strong", "centre")
            return


def draw_number(canvas: Canvas, centre: QPointF, number: int, severity: Severity) -> None:
    """A finding's number, which looks the same in the list and on the map."""
    canvas.dot(centre, BADGE_SIZE / 2 + 1.5, theme.colours.card)
    canvas.dot(centre, BADGE_SIZE / 2, theme.colours.warning if severity == "high" else theme.colours.strong_bar)
    area = QRectF(centre.x() - BADGE_SIZE / 2, centre.y() - BADGE_SIZE / 2, BADGE_SIZE, BADGE_SIZE)
    canvas.text(area, str(number), theme.colours.on_accent, "small_strong", "centre")


def place_colour(scene: Scene, place: str) -> str:
    index = scene.colour_index(place)
    return theme.colours.neutral_bar if index is None else theme.colours.node(index)


def pipe_colour(colour: str) -> QColor:
    """Of a node's pipe, where it is empty."""
    return mixed(theme.colours.track, colour, 0.12)


def heat_range(scene: Scene) -> tuple[float, float]:
    hot_celsius = scene.limits.throttle_celsius or _USUAL_LIMIT_CELSIUS
    return hot_celsius - _HEAT_SPAN_CELSIUS, hot_celsius


def heat_colour(share: float) -> QColor:
    """From cool at 0 to the throttle point at 1, by way of copper in the dark and amber in the light."""
    colours = theme.colours
    middle = _COPPER if theme.is_dark else DARK.warning
    share = round(min(1.0, max(0.0, share)), 2)
    if share < _MIDDLE_HEAT:
        return mixed(colours.track if theme.is_dark else colours.selected, middle, (share / _MIDDLE_HEAT) ** 1.4)
    return mixed(middle, colours.warning, (share - _MIDDLE_HEAT) / (1 - _MIDDLE_HEAT))


def ink_on(fill: QColor) -> str:
    brightness = 0.3 * fill.redF() + 0.59 * fill.greenF() + 0.11 * fill.blueF()
    return DARK.on_accent if brightness > 0.52 else DARK.text


def gib(size_bytes: float) -> str:
    size_gib = size_bytes / 2**30
    return f"{size_gib:.0f}" if size_gib >= 100 else f"{size_gib:.1f}"
