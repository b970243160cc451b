"""Labels. All of them show plain text, since names come from strangers' files."""

import html

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QSizePolicy, QWidget

from rigtune.widgets.theme import TextStyle, Tone, theme


def label(text: str = "", style: TextStyle = "body", tone: Tone = "text", tabular: bool = False) -> QLabel:
    """One short line, which keeps its whole width."""
    return _dress(QLabel(), text, style, tone, tabular)


def paragraph(text: str = "", style: TextStyle = "body", tone: Tone = "soft") -> QLabel:
    """Sentences, which wrap and can be selected."""
    widget = _dress(QLabel(wordWrap=True), text, style, tone, tabular=False)
    widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    widget.setMinimumWidth(1)  # or one long path would widen the page
    return widget


class ElidedLabel(QLabel):
    """One line that gives way when room is short. Its tooltip has all of it."""

    def __init__(self, text: str = "", style: TextStyle = "body", tone: Tone = "text", tabular: bool = False) -> None:
        super().__init__()
        _dress(self, text, style, tone, tabular)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.splitlines()))
        self.setToolTip(plain_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def sizeHint(self) -> QSize:
        return super().sizeHint() + QSize(2, 0)  # widths are fractional, and rounding down would elide

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, area.width())
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), shown)


def plain_tooltip(text: str) -> str:
    """Qt reads a tooltip as HTML whenever it looks like it."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" if text else ""


def restyle(widget: QWidget, name: str, value: str) -> None:
    """Change a property that the style sheet selects by, such as a label's "tone"."""
    if widget.property(name) == value:
        return
    widget.setProperty(name, value)
    widget.style().unpolish(widget)
    widget.style().polish(widget)


def _dress(widget: QLabel, text: str, style: TextStyle, tone: Tone, tabular: bool) -> QLabel:
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    widget.setFont(theme.font(style, tabular))
    widget.setProperty("tone", tone)
    return widget
