"""Points and lines over an axis that starts at 0, with labelled levels and regions."""

from dataclasses import dataclass, field
from typing import Literal

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPen, QPolygonF

from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, round_ticks, text_width
from rigtune.widgets.theme import Tone, faded, theme

_HEADROOM = 1.08
_INSET = 8  # keeps the first and last markers whole
_LEVEL_LABEL_HEIGHT = 2 * LINE_HEIGHT - 2


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None
    tip: str = ""


@dataclass(frozen=True)
class Series:
    points: list[Point]
    tone: Tone = "accent"
    line: Literal["none", "straight", "steps"] = "straight"  # steps are filled below
    marker: Literal["none", "dot", "speck", "diamond"] = "dot"
    name: str = ""  # for the legend


@dataclass(frozen=True)
class Level:
    """A figure named at the right edge."""

    name: str
    value: float
    text: str
    tone: Tone = "soft"
    line: Literal["none", "solid", "dashed"] = "solid"


@dataclass(frozen=True)
class Plot:
    series: list[Series] = field(default_factory=list)
    x_range: tuple[float, float] = (0, 1)
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    levels: list[Level] = field(default_factory=list)
    regions: list[tuple[float, str]] = field(default_factory=list)  # where each begins, and its name
    empty_text: str = ""


class LineChart(Painted):
    def __init__(self, name: str, least_height: int = 150) -> None:
        super().__init__(name)
        self.plot = Plot()
        self._area = QRectF()
        self._top = 1.0
        self.setMinimumHeight(least_height)

    def show_plot(self, plot: Plot) -> None:
        self.plot = plot
        self.setAccessibleDescription(", ".join(f"{level.name} {level.text}" for level in plot.levels))
        self.update()

    def draw(self, canvas: Canvas) -> None:
        points = [point for series in self.plot.series for point in series.points]
        if not points:
            canvas.text(QRectF(self.rect()), self.plot.empty_text, theme.colours.muted, "body", "centre")
            return
        heights = [point.interval[1] if point.interval else point.y for point in points]
        self._top = _HEADROOM * max(*heights, *(level.value for level in self.plot.levels), 1e-9)
        ticks = round_ticks(self._top, max(2, self.height() // 40))
        legend = [(series.name, getattr(theme.colours, series.tone)) for series in self.plot.series if series.name]
        left = 8 + max(text_width(f"{tick:,g}") for tick in ticks)
        right = 66 if self.plot.levels else 4
        bottom = LINE_HEIGHT + 6 + (LINE_HEIGHT + 4 if legend else 0)
        self._area = QRectF(self.rect()).adjusted(left, 6, -right, -bottom)
        canvas.legend(QRectF(left, self.height() - LINE_HEIGHT, self.width() - left, LINE_HEIGHT), legend)
        self._draw_axes(canvas, ticks)
        self._draw_regions(canvas)
        self._draw_levels(canvas)
        for series in self.plot.series:
            self._draw_line(canvas, series)
        for series in self.plot.series:
            for point in series.points:
                self._draw_marker(canvas, series, point)

    def _x(self, value: float) -> float:
        first, last = self.plot.x_range
        share = (value - first) / (last - first) if last > first else 0.5
        return self._area.left() + _INSET + share * (self._area.width() - 2 * _INSET)

    def _y(self, value: float) -> float:
        return self._area.bottom() - value / self._top * self._area.height()

    def _draw_axes(self, canvas: Canvas, ticks: list[float]) -> None:
        area = self._area
        for tick in ticks:
            y = round(self._y(tick)) + 0.5
            canvas.line(QPointF(area.left(), y), QPointF(area.right(), y), theme.colours.border)
            place = QRectF(0, y - LINE_HEIGHT / 2, area.left() - 6, LINE_HEIGHT)
            canvas.text(place, f"{tick:,g}", theme.colours.muted, side="right")
        free_from = 0.0
        for value, text in self.plot.x_ticks:
            width = text_width(text)
            left = min(max(0, self._x(value) - width / 2), self.width() - width)
            if left >= free_from:
                canvas.text(QRectF(left, area.bottom() + 5, width, LINE_HEIGHT), text, theme.colours.muted)
                free_from = left + width + 8

    def _draw_regions(self, canvas: Canvas) -> None:
        area = self._area
        edges = [*(self._x(start) for start, _ in self.plot.regions), area.right()]
        for index, (_, name) in enumerate(self.plot.regions):
            left = round(edges[index]) + 0.5
            if index:
                canvas.line(QPointF(left, area.top()), QPointF(left, area.bottom()), theme.colours.outline)
            place = QRectF(left + 6, area.bottom() - LINE_HEIGHT - 8, edges[index + 1] - left - 8, LINE_HEIGHT)
            if text_width(name) <= place.width():
                canvas.text(place, name, theme.colours.muted)

    def _draw_levels(self, canvas: Canvas) -> None:
        area = self._area
        levels = sorted(self.plot.levels, key=lambda level: -level.value)
        free_from = 0.0
        for index, level in enumerate(levels):
            colour = getattr(theme.colours, level.tone)
            y = self._y(level.value)
            ends = (QPointF(area.left(), y), QPointF(area.right(), y))
            if level.line == "dashed":
                canvas.line(*ends, colour, dashed=True)
            elif level.line == "solid":
                canvas.line(*ends, faded(colour, 0.25), width=3)
            lowest_top = self.height() - (len(levels) - index) * _LEVEL_LABEL_HEIGHT
            top = min(max(y - LINE_HEIGHT, free_from), lowest_top)
            place = QRectF(area.right() + 8, top, self.width() - area.right() - 8, LINE_HEIGHT)
            canvas.text(place, level.name, colour)
            canvas.text(place.translated(0, LINE_HEIGHT - 2), level.text, colour, "small_strong")
            free_from = top + _LEVEL_LABEL_HEIGHT + 2

    def _draw_line(self, canvas: Canvas, series: Series) -> None:
        if series.line == "none" or len(series.points) < 2:
            return
        corners: list[QPointF] = []
        for point in series.points:
            if corners and series.line == "steps":
                corners.append(QPointF(self._x(point.x), corners[-1].y()))
            corners.append(QPointF(self._x(point.x), self._y(point.y)))
        colour = theme.colour(series.tone)
        if series.line == "steps":
            floor = [QPointF(corner.x(), self._area.bottom()) for corner in (corners[-1], corners[0])]
            canvas.painter.setPen(Qt.PenStyle.NoPen)
            canvas.painter.setBrush(faded(colour, 0.08))
            canvas.painter.drawPolygon(QPolygonF([*corners, *floor]))
        canvas.painter.setPen(QPen(colour, 1.8))
        canvas.painter.drawPolyline(QPolygonF(corners))

    def _draw_marker(self, canvas: Canvas, series: Series, point: Point) -> None:
        colour: QColor = theme.colour(series.tone)
        centre = QPointF(self._x(point.x), self._y(point.y))
        if point.interval:
            low, high = (QPointF(centre.x(), self._y(end)) for end in point.interval)
            canvas.line(low, high, faded(colour, 0.7))
        match series.marker:
            case "dot":
                canvas.dot(centre, 5, theme.colours.card)
                canvas.dot(centre, 3.5, colour)
            case "speck":
                canvas.dot(centre, 2.3, colour)
            case "diamond":
                offsets = (QPointF(0, -4), QPointF(4, 0), QPointF(0, 4), QPointF(-4, 0))
                canvas.painter.setPen(Qt.PenStyle.NoPen)
                canvas.painter.setBrush(colour)
                canvas.painter.drawPolygon(QPolygonF([centre + offset for offset in offsets]))
        if point.tip:
            canvas.tip(QRectF(centre.x() - 6, centre.y() - 6, 12, 12), point.tip)
