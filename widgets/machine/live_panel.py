"""One subject of the Live page: its name and readings, beside a chart on the shared time axis."""

import math
from dataclasses import dataclass

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from rigtune.widgets import colours
from rigtune.widgets.charts.chart import Chart
from rigtune.widgets.text import label

_LEGEND_PIXELS, _AXIS_PIXELS, _CHART_PIXELS = 310, 40, 48
_SWATCH_PIXELS = 9
_TICKS = 6


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    ages: np.ndarray  # seconds, negative
    values: np.ndarray


class _Legend(QWidget):
    """Painted, since labels whose text changes would lay the page out again every second."""

    def __init__(self) -> None:
        super().__init__()
        self.title, self.entries = "", list[tuple[str, str, str]]()  # colour, name and value
        self.setFixedWidth(_LEGEND_PIXELS)
        self.setMinimumHeight(self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, pitch = QPainter(self), self.fontMetrics().height()
        room = self.height() // pitch - 1
        columns = 1 if len(self.entries) <= room else 2
        width = self.width() // columns
        for index, (colour, name, value) in enumerate(self.entries[: room * columns]):
            left, top = index // room * width, (1 + index % room) * pitch
            painter.fillRect(left, top + (pitch - _SWATCH_PIXELS) // 2, _SWATCH_PIXELS, _SWATCH_PIXELS, QColor(colour))
            left, text_width = left + _SWATCH_PIXELS + 4, width - _SWATCH_PIXELS - 14
            name_width = text_width - self.fontMetrics().horizontalAdvance(f" {value}")
            painter.drawText(left, top, text_width, pitch, Qt.AlignmentFlag.AlignRight, value)
            short = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, name_width)
            painter.drawText(left, top, text_width, pitch, Qt.AlignmentFlag.AlignLeft, short)
        font = self.font()
        font.setBold(True)
        painter.setFont(font)
        painter.drawText(0, self.fontMetrics().ascent(), self.title)


class LivePanel(QWidget):
    pointed = Signal(object)  # the age under the pointer, or None

    def __init__(self, title: str, from_zero: bool = True) -> None:
        super().__init__()
        self.title, self._from_zero = title, from_zero
        self.legend, self.note, self.chart = _Legend(), label(role="quiet"), Chart(_CHART_PIXELS)
        self.chart.ci.setContentsMargins(0, 7, 14, 5)
        self.plot = self.chart.add_plot(0, 0, None)
        self.plot.disableAutoRange()
        self.plot.getAxis("left").setWidth(_AXIS_PIXELS)
        self.plot.getAxis("left").setStyle(hideOverlappingLabels=False, tickLength=3)
        self.plot.getAxis("bottom").setStyle(hideOverlappingLabels=False)
        self.curves: dict[str, pg.PlotCurveItem] = {}
        self.levels: dict[tuple[str, float, str], pg.InfiniteLine] = {}
        self._marks = pg.PlotCurveItem(pen=pg.mkPen(colours.NEUTRAL, style=Qt.PenStyle.DotLine), connect="pairs")
        self._alarms = pg.PlotCurveItem(pen=pg.mkPen(colours.ALARM), connect="pairs")
        self._cursor = pg.InfiniteLine(pen=self.palette().text().color())
        for item in (self._marks, self._alarms, self._cursor):
            self.plot.addItem(item)
        self._cursor.hide()
        self._axis, self._range = (0.0, False), (0.0, 0.0)
        self.chart.scene().sigMouseMoved.connect(self._point)
        row, column = QHBoxLayout(self), QVBoxLayout()
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(0)
        row.addWidget(self.legend)
        row.addLayout(column, 1)
        column.addWidget(self.chart, 1)
        column.addWidget(self.note)
        self.show_legend(title, [])
        self.show_lines([], [], "")

    def show_time_axis(self, seconds: float, labelled: bool) -> None:
        if self._axis != (seconds, labelled):
            self._axis = (seconds, labelled)
            self.plot.setXRange(-seconds, 0, padding=0)
            unit, per = ("h", 3600) if seconds >= 6 * 3600 else ("min", 60) if seconds >= 360 else ("s", 1)
            ages = [seconds * tick / _TICKS for tick in range(_TICKS)]
            self.plot.getAxis("bottom").setTicks([[(-age, f"-{age / per:g} {unit}" if age else "now") for age in ages]])
            self.plot.getAxis("bottom").setStyle(showValues=labelled)

    def show_legend(self, title: str, entries: list[tuple[str, str, str]]) -> None:
        if (title, entries) != (self.legend.title, self.legend.entries):
            self.legend.title, self.legend.entries = title, entries
            self.legend.setAccessibleName(" ".join([title, *(f"{name} {value}" for _, name, value in entries)]))
            self.legend.update()

    def show_lines(self, lines: list[Line], levels: list[tuple[str, float, str]], note: str) -> None:
        """`levels` are named, horizontal lines. With no line to draw, the panel shrinks to its note."""
        self.note.setText(note)
        self.note.setVisible(bool(note))
        # A layout would let a wrapped note run over the chart.
        self.note.setMinimumHeight(max(0, self.note.heightForWidth(self.width() - _LEGEND_PIXELS)))
        self.chart.setVisible(bool(lines))
        for name in self.curves.keys() - {line.name for line in lines}:
            self.plot.removeItem(self.curves.pop(name))
        for line in lines:
            if line.name not in self.curves:
                self.curves[line.name] = pg.PlotCurveItem(pen=line.colour, connect="finite", antialias=False)
                self.plot.addItem(self.curves[line.name])
            self.curves[line.name].setData(line.ages, line.values, connect="finite")
        for level in self.levels.keys() - set(levels):
            self.plot.removeItem(self.levels.pop(level))
        for index, level in enumerate(levels):
            if level not in self.levels:
                name, value, colour = level
                placed = {"position": 0.01, "color": colour, "anchors": [(0, 0), (0, 0)]}
                pen = pg.mkPen(colour, style=Qt.PenStyle.DashLine)
                self.levels[level] = pg.InfiniteLine(value, 0, pen, label=None if index else name, labelOpts=placed)
                self.plot.addItem(self.levels[level])
        if lines:
            self._fit(np.concatenate([*(line.values for line in lines), [value for _, value, _ in levels]]))

    def show_marks(self, change_ages: list[float], alarm_ages: list[float]) -> None:
        for item, ages in ((self._marks, change_ages), (self._alarms, alarm_ages)):
            if ages or (item.xData is not None and len(item.xData)):
                item.setData(np.repeat(ages, 2), np.tile(self._range, len(ages)), connect="pairs")

    def show_cursor(self, age: float | None) -> None:
        self._cursor.setVisible(age is not None)
        self._cursor.setValue(age or 0)

    def leaveEvent(self, event: QEvent) -> None:
        self.pointed.emit(None)

    def _point(self, position: QPointF) -> None:
        self.pointed.emit(min(0.0, self.plot.vb.mapSceneToView(position).x()))

    def _fit(self, values: np.ndarray) -> None:
        """Round ends change seldom, and an axis that does not change is not drawn again."""
        most = float(np.nanmax(values)) * 1.03 or 1.0
        step = 10 ** math.floor(math.log10(most)) / 2 if self._from_zero else 10
        ends = (0.0 if self._from_zero else float(np.nanmin(values)) // step * step, math.ceil(most / step) * step)
        if ends != self._range:
            self._range = ends
            self.plot.setYRange(*ends, padding=0)
            self.plot.getAxis("left").setTicks([[(end, f"{end:g}") for end in ends]])
