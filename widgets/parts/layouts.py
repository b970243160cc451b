"""Rows and columns with the theme's spacing and no margins."""

from typing import TypeVar

from PySide6.QtWidgets import QBoxLayout, QFrame, QHBoxLayout, QLayout, QVBoxLayout, QWidget

from rigtune.widgets.theme import theme

STRETCH = None  # an item that takes the spare room
Item = QWidget | QLayout | tuple[QWidget | QLayout, int] | None  # a pair is an item and its share of the spare room
Box = TypeVar("Box", bound=QBoxLayout)


def row(*items: Item, spacing: int = theme.space.near, margin: int = 0) -> QHBoxLayout:
    return _filled(QHBoxLayout(), items, spacing, margin)


def column(*items: Item, spacing: int = theme.space.near, margin: int = 0) -> QVBoxLayout:
    return _filled(QVBoxLayout(), items, spacing, margin)


def holder(layout: QLayout) -> QWidget:
    """Makes a layout something that can be hidden."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def clear(layout: QLayout) -> None:
    while item := layout.takeAt(0):
        if widget := item.widget():
            widget.hide()
            widget.deleteLater()
        elif inner := item.layout():
            clear(inner)


class Rule(QFrame):
    """A thin dividing line."""

    def __init__(self, vertical: bool = False) -> None:
        super().__init__()
        if vertical:
            self.setFixedWidth(1)
        else:
            self.setFixedHeight(1)


def _filled(box: Box, items: tuple[Item, ...], spacing: int, margin: int) -> Box:
    box.setContentsMargins(margin, margin, margin, margin)
    box.setSpacing(spacing)
    for item in items:
        part, share = item if isinstance(item, tuple) else (item, 0)
        if part is None:
            box.addStretch(1)
        elif isinstance(part, QLayout):
            box.addLayout(part, share)
        else:
            box.addWidget(part, share)
    return box
