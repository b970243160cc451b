"""The stages of a run in a row, each with what it found."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QPen, QResizeEvent

from rigtune.engine.base.units import ceil_div
from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, text_width
from rigtune.widgets.theme import faded, theme

_LEAST_WIDTH = 112
_MOST_WIDTH = 260
_ROW_HEIGHT = 38
_ROW_GAP = 8
_RADIUS = 9
_INDENT = 26


@dataclass(frozen=True)
class Stage:
    name: str
    state: Literal["done", "running", "waiting"]
    text: str


class StageStrip(Painted):
    """It takes more rows when there are too many for one."""

    def __init__(self) -> None:
        super().__init__("Stages")
        self.stages: list[Stage] = []
        self.setFixedHeight(_ROW_HEIGHT)

    def show_stages(self, stages: list[Stage]) -> None:
        self.stages = stages
        self.setAccessibleDescription("; ".join(f"{stage.name}, {stage.state}: {stage.text}" for stage in stages))
        self._fit_height()
        self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_height()

    def draw(self, canvas: Canvas) -> None:
        if not self.stages:
            return
        columns = ceil_div(len(self.stages), self._row_count())
        width = min(_MOST_WIDTH, self.width() / columns)
        for index, stage in enumerate(self.stages):
            line, column = divmod(index, columns)
            cell = QRectF(column * width, line * (_ROW_HEIGHT + _ROW_GAP), width, _ROW_HEIGHT)
            is_last = column == columns - 1 or index == len(self.stages) - 1
            self._draw_stage(canvas, stage, cell, is_last)

    def _row_count(self) -> int:
        return max(1, ceil_div(len(self.stages), max(1, self.width() // _LEAST_WIDTH)))

    def _fit_height(self) -> None:
        self.setFixedHeight(self._row_count() * (_ROW_HEIGHT + _ROW_GAP) - _ROW_GAP)

    def _draw_stage(self, canvas: Canvas, stage: Stage, cell: QRectF, is_last: bool) -> None:
        colours = theme.colours
        centre = QPointF(cell.left() + _RADIUS + 1, cell.top() + _RADIUS + 1)
        _draw_state(canvas, stage, centre)
        words = QRectF(cell.left() + _INDENT, cell.top() + 2, cell.width() - _INDENT - 6, LINE_HEIGHT)
        canvas.text(words, stage.name, colours.muted if stage.state == "waiting" else colours.text, "strong")
        canvas.text(words.translated(0, 19), stage.text, colours.accent if stage.state == "running" else colours.muted)
        start = words.left() + text_width(stage.name, "strong") + 10
        if not is_last and start + 8 < cell.right() - 8:
            colour = faded(colours.accent, 0.5) if stage.state == "done" else QColor(colours.outline)
            canvas.line(QPointF(start, centre.y() + 0.5), QPointF(cell.right() - 8, centre.y() + 0.5), colour)
        canvas.tip(cell, f"{stage.name}: {stage.text or stage.state}")


def _draw_state(canvas: Canvas, stage: Stage, centre: QPointF) -> None:
    painter = canvas.painter
    if stage.state == "done":
        canvas.dot(centre, _RADIUS, faded(theme.colours.accent, 0.16))
        theme.icon("check-bold", "accent").paint(painter, QRect(round(centre.x()) - 6, round(centre.y()) - 6, 12, 12))
        return
    ring = QRectF(centre.x() - 8, centre.y() - 8, 16, 16)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.setPen(QPen(QColor(theme.colours.outline), 2))
    painter.drawEllipse(ring)
    if stage.state == "running":  # still, since an animation would take time from the trials
        painter.setPen(QPen(QColor(theme.colours.accent), 2, c=Qt.PenCapStyle.RoundCap))
        painter.drawArc(ring, 90 * 16, -240 * 16)
