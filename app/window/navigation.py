"""The column of pages at the window's side."""

from collections.abc import Iterable

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QAction, QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QMenu, QSizePolicy, QToolButton, QWidget

from rigtune.widgets.parts.layouts import STRETCH, column
from rigtune.widgets.theme import theme

_WIDTH = 74
_LOGO_BAR_HEIGHTS = (10, 16, 22)


class Navigation(QFrame):
    def __init__(self, pages: Iterable[QAction], settings: QMenu) -> None:
        super().__init__()
        self.setFixedWidth(_WIDTH)
        self.setAccessibleName("Pages")
        self.buttons = [_button(action) for action in pages]
        settings_button = _button(settings.menuAction())
        settings_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.setLayout(column(_Logo(), *self.buttons, STRETCH, settings_button, spacing=theme.space.tight, margin=6))


def _button(action: QAction) -> QToolButton:
    button = QToolButton()
    button.setDefaultAction(action)
    button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
    button.setIconSize(QSize(22, 22))
    button.setFont(theme.font("small_strong"))
    button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    button.setCursor(Qt.CursorShape.PointingHandCursor)
    return button


class _Logo(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(50)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = (theme.colours.node(0), theme.colours.node(1), theme.colours.accent)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            for index, (colour, height) in enumerate(zip(colours, _LOGO_BAR_HEIGHTS, strict=True)):
                painter.setBrush(QColor(colour))
                painter.drawRoundedRect(QRectF(self.width() / 2 - 12 + 9 * index, 31 - height, 6, height), 2, 2)
