"""Labels, and rows that start with one."""

from PySide6.QtWidgets import QHBoxLayout, QLabel, QWidget

from rigtune.widgets.parts.layouts import row
from rigtune.widgets.parts.text import paragraph


def label(text: str = "", role: str = "") -> QLabel:
    match role:
        case "headline":
            return paragraph(text, "title", "text")
        case "heading":
            return paragraph(text, "heading", "text")
        case "quiet":
            return paragraph(text, tone="muted")
    return paragraph(text, tone="text")


def row_of(first: QWidget, *rest: QWidget) -> QHBoxLayout:
    """The first widget takes the spare width."""
    return row((first, 1), *rest)
