"""Labels, and rows that start with one."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QLabel, QWidget


def label(text: str = "", role: str = "") -> QLabel:
    """Plain text, since names come from strangers' files. The style sheet knows the roles."""
    widget = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    widget.setProperty("role", role)
    return widget


def row_of(first: QWidget, *rest: QWidget) -> QHBoxLayout:
    """The first widget takes the spare width."""
    row = QHBoxLayout()
    row.addWidget(first, 1)
    for widget in rest:
        row.addWidget(widget)
    return row
