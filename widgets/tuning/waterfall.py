"""Columns that climb from the baseline to the result, one for each change."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPen

from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted, text_width
from rigtune.widgets.theme import theme

_FIGURE_HEIGHT = 20
_CAPTION_HEIGHT = 2 * LINE_HEIGHT + 8
_WIDEST_BAR = 96


@dataclass(frozen=True)
class Column:
    kind: Literal["baseline", "change", "result", "limit"]
    start: float
    end: float
    figure: str
    name: str
    note: str = ""  # without one, a long name takes both lines


class Waterfall(Painted):
    def __init__(self) -> None:
        super().__init__("What each setting gained")
        self.columns: list[Column] = []
        self._empty_text = ""
        self.setMinimumHeight(150)

    def show_columns(self, columns: list[Column], empty_text: str = "") -> None:
        self.columns = columns
        self._empty_text = empty_text
        self.setAccessibleDescription("; ".join(f"{column.name} {column.figure}" for column in columns))
        self.update()

    def draw(self, canvas: Canvas) -> None:
        if not self.columns:
            canvas.text(QRectF(self.rect()), self._empty_text, theme.colours.muted, "body", "centre")
            return
        floor = self.height() - _CAPTION_HEIGHT
        scale = (floor - _FIGURE_HEIGHT) / max(max(column.start, column.end) for column in self.columns)
        width = self.width() / len(self.columns)
        bar_width = min(_WIDEST_BAR, 0.66 * width)
        canvas.line(QPointF(0, floor + 0.5), QPointF(self.width(), floor + 0.5), theme.colours.outline)
        for index, column in enumerate(self.columns):
            cell = QRectF(index * width, 0, width, self.height())
            top = floor - scale * max(column.start, column.end)
            height = max(2.0, scale * abs(column.end - column.start))
            bar = QRectF(cell.center().x() - bar_width / 2, top, bar_width, height)
            if index:
                y = floor - scale * self.columns[index - 1].end
                canvas.line(QPointF(bar.right() - width, y), QPointF(bar.left(), y), theme.colours.muted)
            ink = _draw_bar(canvas, column, bar, floor)
            figure = QRectF(cell.left(), top - _FIGURE_HEIGHT, width, _FIGURE_HEIGHT)
            canvas.text(figure, column.figure, ink, "strong", "centre")
            _draw_caption(canvas, column, QRectF(cell.left() + 2, floor + 7, width - 4, 2 * LINE_HEIGHT))
            canvas.tip(cell, f"{column.name}: {column.figure}\n{column.note}".strip())


def _draw_bar(canvas: Canvas, column: Column, bar: QRectF, floor: float) -> str:
    """Return the colour of its figure."""
    colours = theme.colours
    match column.kind:
        case "baseline":
            canvas.bar(bar, colours.neutral_bar)
        case "result":
            canvas.bar(bar, colours.accent)
        case "change":
            colour = colours.accent if column.end >= column.start else colours.warning
            canvas.bar(bar, colour, hatched=True, radius=2)
            return colour
        case "limit":
            canvas.bar(bar, colours.neutral_bar, hatched=True)
            canvas.painter.setBrush(Qt.BrushStyle.NoBrush)
            canvas.painter.setPen(QPen(QColor(colours.muted), 1, Qt.PenStyle.DashLine))
            canvas.painter.drawRoundedRect(QRectF(bar.topLeft(), QPointF(bar.right(), floor)), 3, 3)
    return colours.text


def _draw_caption(canvas: Canvas, column: Column, area: QRectF) -> None:
    first = QRectF(area.left(), area.top(), area.width(), LINE_HEIGHT)
    second = first.translated(0, LINE_HEIGHT)
    words = column.name.split()
    fitting = len(words)
    while not column.note and fitting > 1 and text_width(" ".join(words[:fitting]), "small_strong") > area.width():
        fitting -= 1
    canvas.text(first, " ".join(words[:fitting]), theme.colours.text, "small_strong", "centre")
    canvas.text(second, " ".join(words[fitting:]), theme.colours.text, "small_strong", "centre")
    canvas.text(second, column.note, theme.colours.muted, side="centre")
