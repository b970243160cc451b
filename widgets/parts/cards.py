"""The card that pages are divided into, a figure with its caption, and what an empty place shows."""

from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from rigtune.widgets.parts.badges import Basis, Icon, Mark
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph
from rigtune.widgets.theme import TextStyle, theme


class Card(QFrame):
    """Add the content to `body`. With a title it has a `header`, and `corner` goes at that row's end."""

    def __init__(
        self,
        title: str = "",
        subtitle: str = "",
        *corner: QWidget,
        look: Literal["plain", "accent", "dashed", "inset"] = "plain",
    ) -> None:
        super().__init__()
        self.setProperty("look", look)
        self.setAccessibleName(title)
        self.body = column(margin=theme.space.padding)
        self.setLayout(self.body)
        if title:
            self.title = label(title, "heading")
            self.subtitle = ElidedLabel(subtitle, "small", "muted")
            self.header = row(self.title, (self.subtitle, 1), *corner)
            self.body.addLayout(self.header)


class Stat(QWidget):
    """A caption over a large figure and its unit, with a note below. A figure that is missing is a dash, never 0."""

    def __init__(self, caption: str, unit: str = "", style: TextStyle = "figure", marked: bool = True) -> None:
        super().__init__()
        self.caption = ElidedLabel(caption, "small", "muted")
        self.mark = Mark()
        self.value = label(style=style, tabular=True)
        self.unit = ElidedLabel(unit, "small", "soft")
        self.note = ElidedLabel(style="small", tone="soft")
        self.figure_row = row(self.value, self.unit, STRETCH, spacing=6)  # a sparkline may be added to it
        self.figure_row.setAlignment(self.unit, Qt.AlignmentFlag.AlignBottom)
        baseline_gap = self.value.fontMetrics().descent() - self.unit.fontMetrics().descent()
        self.unit.setContentsMargins(0, 0, 0, baseline_gap)
        self.figure_row.setAlignment(self.value, Qt.AlignmentFlag.AlignBottom)
        self.setLayout(column(row((self.caption, 1), self.mark), self.figure_row, self.note, STRETCH, spacing=2))
        self.mark.setVisible(marked)
        self.show_unavailable("")

    def show_figure(self, text: str, basis: Basis = "measured", note: str = "", reason: str = "") -> None:
        self.value.setText(f"≈ {text}" if basis == "estimated" else text)
        self.mark.show_basis(basis, reason)
        self.unit.setVisible(basis != "unavailable")
        self.note.setText(note)
        self.note.setVisible(bool(note))
        self.setAccessibleName(f"{self.caption.text()}: {text} {self.unit.text()}, {basis}")

    def show_unavailable(self, reason: str, note: str = "") -> None:
        self.show_figure("\N{EN DASH}", "unavailable", note, reason)


class EmptyState(QWidget):
    """Says why there is nothing here, and offers the next step."""

    def __init__(self, icon: str, title: str, message: str = "", *buttons: QWidget) -> None:
        super().__init__()
        self.title = paragraph(title, "title", "text")
        self.message = paragraph(message)
        for text in (self.title, self.message):
            text.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        content = column(
            row(STRETCH, Icon(icon, "muted", 40), STRETCH),
            row(STRETCH, (self.title, 4), STRETCH),
            row(STRETCH, (self.message, 4), STRETCH),
            row(STRETCH, *buttons, STRETCH),
            spacing=theme.space.gap,
        )
        self.setLayout(column(STRETCH, content, STRETCH, margin=theme.space.padding))
