"""A part of the topology map that can be selected: a caption, over a mark for each core or slot that it has."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QPushButton

from rigtune.engine.base.units import ceil_div

MARGIN_PIXELS, MARKS_PER_ROW = 6, 16
_MARK_PIXELS, _PITCH_PIXELS = 11, 14


class Mark(NamedTuple):
    colour: str
    filled: bool
    width: float = 1
    height: float = 1


class Part(QPushButton):
    def __init__(self, caption: str, details: str, marks: Sequence[Mark]) -> None:
        super().__init__()
        self.caption, self.details, self.marks = caption, details, marks
        self.setProperty("role", "part")
        self.setAccessibleName(details)

    def sizeHint(self) -> QSize:
        text = self.fontMetrics().size(0, self.caption)
        marks_width = min(len(self.marks), MARKS_PER_ROW) * _PITCH_PIXELS
        marks_height = ceil_div(len(self.marks), MARKS_PER_ROW) * _PITCH_PIXELS
        margins = 2 * MARGIN_PIXELS
        return QSize(max(text.width(), marks_width) + margins, text.height() + marks_height + margins)

    minimumSizeHint = sizeHint

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        painter = QPainter(self)
        painter.translate(MARGIN_PIXELS, MARGIN_PIXELS)
        painter.drawText(self.rect(), Qt.AlignmentFlag.AlignTop, self.caption)
        painter.translate(0, self.fontMetrics().size(0, self.caption).height() + 2)
        for index, mark in enumerate(self.marks):
            top, left = (place * _PITCH_PIXELS for place in divmod(index, MARKS_PER_ROW))
            painter.setPen(QColor(mark.colour))
            painter.setBrush(QColor(mark.colour) if mark.filled else Qt.BrushStyle.NoBrush)
            painter.drawRect(QRectF(left, top, mark.width * _MARK_PIXELS, mark.height * _MARK_PIXELS))
