"""What painted charts share: text that gives way, bars, hatching, tooltips and round numbers for axes."""

import math
from functools import cache, lru_cache
from typing import Literal

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QFontMetricsF, QHelpEvent, QPainter, QPaintEvent, QPen, QStaticText
from PySide6.QtWidgets import QToolTip, QWidget

from rigtune.widgets.parts.text import plain_tooltip
from rigtune.widgets.theme import TextStyle, faded, theme

Side = Literal["left", "centre", "right"]
LINE_HEIGHT = 16
_SIDES = {
    "left": Qt.AlignmentFlag.AlignLeft,
    "centre": Qt.AlignmentFlag.AlignHCenter,
    "right": Qt.AlignmentFlag.AlignRight,
}
_SPARE_BEFORE = {"left": 0.0, "centre": 0.5, "right": 1.0}  # the share of the spare width that comes before a text


class Canvas:
    def __init__(self, painter: QPainter) -> None:
        self.painter = painter
        self.tips: list[tuple[QRectF, str]] = []
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def text(
        self, area: QRectF, text: str, colour: str, style: TextStyle = "small", side: Side = "left", wrap: bool = False
    ) -> None:
        """One line that is elided to the area, or with `wrap`, as many as it holds."""
        self.painter.setFont(_font(style))
        self.painter.setPen(QColor(colour))
        if wrap:
            self.painter.drawText(area, _SIDES[side] | Qt.AlignmentFlag.AlignTop | Qt.TextFlag.TextWordWrap, text)
            return
        shown = text if text_width(text, style) <= area.width() + 1 else _elided(text, style, area.width() + 1)
        shaped = _shaped(shown, style)
        left = area.left() + (area.width() - text_width(shown, style)) * _SPARE_BEFORE[side]
        self.painter.drawStaticText(QPointF(left, area.center().y() - _line_height(style) / 2), shaped)

    def line(self, start: QPointF, end: QPointF, colour: str | QColor, width: float = 1, dashed: bool = False) -> None:
        pen = QPen(QColor(colour), width)
        if dashed:
            pen.setDashPattern([3, 3])
        self.painter.setPen(pen)
        self.painter.drawLine(start, end)

    def bar(self, area: QRectF, colour: str | QColor, hatched: bool = False, radius: float = 3) -> None:
        """Hatching means estimated."""
        self.painter.setPen(Qt.PenStyle.NoPen)
        self.painter.setBrush(faded(colour, 0.3) if hatched else QColor(colour))
        self.painter.drawRoundedRect(area, radius, radius)
        if hatched:
            self.painter.setBrush(QBrush(QColor(colour), Qt.BrushStyle.BDiagPattern))
            self.painter.drawRoundedRect(area, radius, radius)

    def dot(self, centre: QPointF, radius: float, colour: str | QColor) -> None:
        self.painter.setPen(Qt.PenStyle.NoPen)
        self.painter.setBrush(QColor(colour))
        self.painter.drawEllipse(centre, radius, radius)

    def legend(self, area: QRectF, entries: list[tuple[str, str]]) -> None:
        """A row of names, each after its colour."""
        left = area.left()
        for name, colour in entries:
            self.bar(QRectF(left, area.center().y() - 4, 8, 8), colour, radius=2)
            self.text(QRectF(left + 13, area.top(), area.right() - left - 13, area.height()), name, theme.colours.soft)
            left += 27 + text_width(name)

    def tip(self, area: QRectF, text: str) -> None:
        self.tips.append((area, text))


class Painted(QWidget):
    """A widget that draws itself, in `draw`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self._tips: list[tuple[QRectF, str]] = []

    def draw(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def tip_at(self, place: QPointF) -> str:
        return next((text for area, text in reversed(self._tips) if area.contains(place)), "")

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            canvas = Canvas(painter)
            self.draw(canvas)
        self._tips = canvas.tips

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), plain_tooltip(self.tip_at(QPointF(event.pos()))), self)
            return True
        return super().event(event)


@cache
def _font(style: TextStyle) -> QFont:
    """The bold small and title styles are those of painted figures, which must not jitter."""
    return theme.font(style, tabular=style in ("small_strong", "title"))


@lru_cache(maxsize=4096)
def text_width(text: str, style: TextStyle = "small") -> float:
    return QFontMetricsF(_font(style)).horizontalAdvance(text)


@cache
def _line_height(style: TextStyle) -> float:
    return QFontMetricsF(_font(style)).height()


@lru_cache(maxsize=2048)
def _shaped(text: str, style: TextStyle) -> QStaticText:
    """Most of what a live chart says is the same as a second ago, and shaping it is most of the cost of text."""
    shaped = QStaticText(" ".join(text.splitlines()))
    shaped.setTextFormat(Qt.TextFormat.PlainText)
    shaped.prepare(font=_font(style))
    return shaped


def _elided(text: str, style: TextStyle, width: float) -> str:
    return QFontMetricsF(_font(style)).elidedText(text, Qt.TextElideMode.ElideRight, width)


def round_ticks(highest: float, most: int) -> list[float]:
    """From 0 to `highest` at the most, in steps of 1, 2 or 5 times a power of ten."""
    if highest <= 0:
        return [0.0]
    least_step = highest / max(1, most)
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
    return [round(index * step, 9) for index in range(int(highest / step + 1e-9) + 1)]


def format_speed(tokens_per_second: float) -> str:
    """Three digits, which is all that a timing has."""
    if tokens_per_second >= 100:
        return f"{tokens_per_second:,.0f}"
    return f"{tokens_per_second:.1f}" if tokens_per_second >= 1 else f"{tokens_per_second:.2f}"
