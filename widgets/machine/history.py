"""Charts of a machine's past, cheap enough to be redrawn every second."""

import math
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen, QPixmap, QPolygonF

from rigtune.engine.telemetry.monitor.series import Figure, Series
from rigtune.engine.telemetry.overview.modules import short_name
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.subjects import Subject
from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, text_width
from rigtune.widgets.machine.drawing import Run, draw_runs, line_at, muted, place_colour
from rigtune.widgets.theme import faded, theme

_LEGEND_WIDTH = 196
_WIDE = 480  # from which the legend is beside the plot, and not above it
_AXIS_WIDTH = 32
_TICKS = 4
_FEW_LINES = 4
_DOT_ROOM = 3
_SPARKLINE_AGE_SECONDS = 4
_PIXELS_PER_POINT = 2


class Line(NamedTuple):
    series: Series
    colour: str
    ages: np.ndarray  # seconds, negative
    values: np.ndarray


def lines_of(scene: Scene, subject: Subject, seconds: float, width: float) -> list[Line]:
    """Those that have a reading in this time."""
    lines = []
    for index, series in enumerate(subject.series):
        ages, values = scene.timeline.curve(series, scene.sample.time, seconds, max(8, int(width / _PIXELS_PER_POINT)))
        if not np.isnan(values).all():
            lines.append(Line(series, _colour(scene, subject, series, index), ages, values))
    return lines


def _colour(scene: Scene, subject: Subject, series: Series, index: int) -> str:
    colours = theme.colours
    if series.panel == "dimms":
        hottest = scene.sample.hottest_dimm()
        if len(subject.series) == 1 or (hottest and hottest.label == series.name):
            return colours.warning
    if series.panel == "experts":
        return colours.accent
    if series.panel == "links" and any(other.panel != "links" for other in subject.series):
        return colours.neutral_bar
    if scene.colour_index(series.place) is not None:
        return place_colour(scene, series.place)
    return (colours.strong_bar, colours.node(3), colours.node(2), colours.neutral_bar, *colours.nodes[4:])[index % 8]


def value_range(subject: Subject, lines: list[Line]) -> tuple[float, float]:
    """Round ends, which change seldom."""
    if subject.top:
        return 0.0, subject.top
    values = np.concatenate([*(line.values for line in lines), [level.value for level in subject.levels]])
    most = max(float(np.nanmax(values)) * 1.03, 0.1)
    if not subject.starts_at_zero:
        least = float(np.nanmin(values)) // 10 * 10
        return least, max(least + 10, math.ceil(float(np.nanmax(values)) / 10) * 10)
    if subject.unit == "%" and most > 50:
        return 0.0, 100.0
    step = 10 ** math.floor(math.log10(most)) / 2
    return 0.0, math.ceil(most / step) * step


class Plot(NamedTuple):
    area: QRectF
    seconds: float
    low: float
    high: float

    def x(self, age: float) -> float:
        return self.area.right() + age / self.seconds * self.area.width()

    def y(self, value: float) -> float:
        return self.area.bottom() - (value - self.low) / (self.high - self.low) * self.area.height()

    def draw_lines(self, canvas: Canvas, scene: Scene, subject: Subject, lines: list[Line]) -> None:
        for level in subject.levels:
            colour = place_colour(scene, level.place) if level.place else theme.colours.warning
            y = self.y(level.value)
            canvas.line(QPointF(self.area.left(), y), QPointF(self.area.right(), y), faded(colour, 0.8), dashed=True)
        for line in lines:
            self._draw_line(canvas, line, is_alone=len(lines) == 1, is_faint=len(lines) > _FEW_LINES)

    def _draw_line(self, canvas: Canvas, line: Line, is_alone: bool, is_faint: bool) -> None:
        """A missing reading leaves a gap. Lines are a pixel wide, since Qt takes ten times as long over wider ones."""
        xs = self.area.right() + line.ages / self.seconds * self.area.width()
        ys = self.area.bottom() - (line.values - self.low) / (self.high - self.low) * self.area.height()
        known = np.flatnonzero(~np.isnan(ys))
        colour = faded(line.colour, 0.55) if is_faint and line.colour != theme.colours.warning else QColor(line.colour)
        stretches = [known] if len(known) == len(ys) else np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
        for stretch in stretches:
            points = list(map(QPointF, xs[stretch].tolist(), ys[stretch].tolist()))
            if is_alone:
                floor = [QPointF(point.x(), self.area.bottom()) for point in (points[-1], points[0])]
                canvas.painter.setPen(Qt.PenStyle.NoPen)
                canvas.painter.setBrush(faded(line.colour, 0.11))
                canvas.painter.drawPolygon(QPolygonF(points + floor))
            canvas.painter.setPen(QPen(colour, 1))
            canvas.painter.drawPolyline(QPolygonF(points))
        if not is_faint and known[-1] == len(ys) - 1:
            canvas.dot(points[-1], 2.5, colour)


def draw_sparkline(canvas: Canvas, area: QRectF, scene: Scene, subject: Subject, seconds: float) -> None:
    """Speeds are drawn without the times in which their phase was not running."""
    lines = lines_of(scene, subject, seconds, area.width())
    if subject.unit == "tokens/s":
        running = [(line, line.values > 0) for line in lines]
        lines = [
            line._replace(ages=np.linspace(-seconds, 0, kept.sum()), values=line.values[kept])
            for line, kept in running
            if kept.sum() > 1
        ]
    if lines:
        known_seconds = -min(float(line.ages[0]) for line in lines)
        plot = Plot(area.adjusted(0, 3, -3, 0), max(known_seconds, 10.0), *value_range(subject, lines))
        plot.draw_lines(canvas, scene, subject, lines)


class Sparkline:
    """Kept as a picture for a few seconds, in which it would move by a pixel or two."""

    def __init__(self) -> None:
        self._picture = QPixmap()
        self._pictured: object = None

    def draw(self, canvas: Canvas, area: QRectF, scene: Scene, subject: Subject, seconds: float) -> None:
        ratio = canvas.painter.device().devicePixelRatioF()
        corner = area.topLeft().toPoint() - QPoint(_DOT_ROOM, _DOT_ROOM)
        size = area.size().toSize() + QSize(2 * _DOT_ROOM, 2 * _DOT_ROOM)
        pictured = (scene.timeline, subject, scene.sample.time // _SPARKLINE_AGE_SECONDS, size, ratio, theme.colours)
        if pictured != self._pictured:
            self._pictured = pictured
            self._picture = QPixmap(size * ratio)
            self._picture.setDevicePixelRatio(ratio)
            self._picture.fill(Qt.GlobalColor.transparent)
            with QPainter(self._picture) as painter:
                draw_sparkline(Canvas(painter), area.translated(-corner), scene, subject, seconds)
        canvas.painter.drawPixmap(corner, self._picture)


class HistoryChart(Painted):
    """One subject, with its values now, or at the time that is pointed at."""

    pointed = Signal(object)  # an age in seconds, or None

    def __init__(self, least_height: int) -> None:
        super().__init__("")
        self.subject = Subject("", "", [])
        self.has_time_axis = True
        self._scene: Scene | None = None
        self._seconds = 1.0
        self._age: float | None = None
        self._plot_area = QRectF()
        self._lines: list[Line] = []
        self._lined: object = None
        self.setMinimumHeight(least_height)
        self.setMouseTracking(True)

    def show_subject(self, scene: Scene, subject: Subject, seconds: float) -> None:
        self.subject = subject
        self._scene = scene
        self._seconds = seconds
        self.setAccessibleName(f"{subject.title}, in {subject.unit}")
        self.update()

    def show_cursor(self, age: float | None) -> None:
        self._age = age
        self.update()

    def readings(self) -> list[Figure]:
        """As the legend lists them: DIMMs hottest first."""
        assert self._scene
        figures = self._scene.timeline.figures_at(self._scene.sample.time + (self._age or 0), self.subject.series)
        return sorted(figures, key=lambda figure: -figure.value) if self.subject.unit == "°C" else figures

    def draw(self, canvas: Canvas) -> None:
        if not self._scene:
            return
        area = QRectF(self.rect()).adjusted(0, 0, 0, -LINE_HEIGHT - 2 if self.has_time_axis else 0)
        is_wide = area.width() >= _WIDE
        legend = QRectF(0, 0, _LEGEND_WIDTH - 12, area.height()) if is_wide else line_at(area, 0, 2 * LINE_HEIGHT + 2)
        self._plot_area = area.adjusted(_LEGEND_WIDTH + _AXIS_WIDTH, 8, -4, -7)
        if not is_wide:
            self._plot_area = area.adjusted(_AXIS_WIDTH, legend.height() + 9, -4, -7)
        lines = self._current_lines(self._scene)
        self._draw_legend(canvas, legend, {line.series: line.colour for line in lines}, is_wide)
        if not lines:
            canvas.text(self._plot_area, "No reading in this time", theme.colours.muted, side="centre")
            return
        plot = Plot(self._plot_area, self._seconds, *value_range(self.subject, lines))
        self._draw_axes(canvas, plot)
        plot.draw_lines(canvas, self._scene, self.subject, lines)
        self._draw_marks(canvas, self._scene, plot)
        for level in self.subject.levels[:1]:
            place = QRectF(plot.area.left() + 4, plot.y(level.value) - 7, text_width(level.name) + 8, 14)
            canvas.bar(place, theme.colours.card)
            canvas.text(place, level.name, theme.colours.muted, side="centre")

    def tip_at(self, place: QPointF) -> str:
        """Every value, since the legend has room for only a few."""
        values = [f"{figure.series.name}: {figure.text} {self.subject.unit}" for figure in self.readings()]
        return "\n".join([*values, self.subject.note]).strip()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        share = (event.position().x() - self._plot_area.right()) / max(1.0, self._plot_area.width())
        self.pointed.emit(min(0.0, share * self._seconds) if share >= -1 else None)

    def leaveEvent(self, event: QEvent) -> None:
        self.pointed.emit(None)

    def _current_lines(self, scene: Scene) -> list[Line]:
        """Over a long range they are kept, until they would have moved by a pixel."""
        width = max(1.0, self._plot_area.width())
        step = scene.sample.time // (self._seconds / width)
        lined = (scene.timeline, self.subject.series, self._seconds, width, step, theme.colours)
        if lined != self._lined:
            self._lined = lined
            self._lines = lines_of(scene, self.subject, self._seconds, width)
        return self._lines

    def _draw_legend(self, canvas: Canvas, area: QRectF, colours: dict[Series, str], is_wide: bool) -> None:
        title = Run(self.subject.title, theme.colours.text, "small_strong")
        draw_runs(canvas, line_at(area, 0), title, muted(self.subject.unit))
        entries = {figure.series: figure.text for figure in self.readings() if figure.series in colours}
        entries |= {series: "\N{EN DASH}" for series in colours if series not in entries}
        room = line_at(area, LINE_HEIGHT + 3, LINE_HEIGHT - 1)
        for series, figure in entries.items():
            name = _name(series)
            figure_width = text_width(figure, "small_strong")
            width = room.width() if is_wide else 19 + text_width(name) + figure_width
            if room.bottom() > area.bottom() or (width > room.width() and room.left() > area.left()):
                return
            entry = QRectF(room.left(), room.top(), min(width, room.width()), room.height())
            canvas.bar(QRectF(entry.left(), entry.center().y() - 4, 8, 8), colours[series], radius=2)
            canvas.text(entry.adjusted(13, 0, -figure_width - 4, 0), name, theme.colours.soft)
            canvas.text(entry, figure, theme.colours.text, "small_strong", "right")
            room = room.translated(0, room.height()) if is_wide else room.adjusted(width + 12, 0, 0, 0)

    def _draw_axes(self, canvas: Canvas, plot: Plot) -> None:
        area = plot.area
        for value in (plot.low, plot.high):
            y = round(plot.y(value)) + 0.5
            canvas.line(QPointF(area.left(), y), QPointF(area.right(), y), theme.colours.border)
            place = QRectF(area.left() - _AXIS_WIDTH - 8, y - LINE_HEIGHT / 2, _AXIS_WIDTH + 2, LINE_HEIGHT)
            canvas.text(place, f"{value:g}", theme.colours.muted, side="right")
        if not self.has_time_axis:
            return
        tick_count = _TICKS if area.width() > _WIDE / 1.5 else 2
        for tick in range(tick_count + 1):
            text = _age_text(plot.seconds * tick / tick_count, plot.seconds)
            width = text_width(text)
            left = min(max(area.left(), plot.x(-plot.seconds * tick / tick_count) - width / 2), area.right() - width)
            canvas.text(QRectF(left, area.bottom() + 7, width, LINE_HEIGHT), text, theme.colours.muted)

    def _draw_marks(self, canvas: Canvas, scene: Scene, plot: Plot) -> None:
        """Where a job or a trial began, where bandwidth dropped, and where the pointer is."""
        marks = [(at - scene.sample.time, theme.colours.outline, True) for at in scene.changed_at]
        marks += [(drop.began_at - scene.sample.time, theme.colours.danger, False) for drop in scene.drops]
        if self._age is not None:
            marks.append((self._age, theme.colours.text, False))
        for age, colour, is_dashed in marks:
            if -plot.seconds <= age <= 0:
                x = round(plot.x(age)) + 0.5
                canvas.line(QPointF(x, plot.area.top()), QPointF(x, plot.area.bottom()), colour, dashed=is_dashed)


def _name(series: Series) -> str:
    if series.panel == "dimms":
        return short_name(series.name)
    return f"{series.name} link" if series.panel == "links" else series.name


def _age_text(age_seconds: float, range_seconds: float) -> str:
    if not age_seconds:
        return "now"
    if range_seconds >= 6 * 3600:
        return f"-{age_seconds / 3600:g} h"
    return f"-{age_seconds / 60:g} min" if range_seconds >= 360 else f"-{age_seconds:g} s"
