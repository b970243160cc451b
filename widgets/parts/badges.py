"""Icons, badges, and the mark that says how a figure is known."""

from typing import Literal

from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QSizePolicy, QWidget

from rigtune.widgets.parts.layouts import row
from rigtune.widgets.parts.text import label, plain_tooltip, restyle
from rigtune.widgets.theme import Tone, theme

Basis = Literal["measured", "estimated", "unavailable"]
_SIGNS = {"measured": "•", "estimated": "≈"}


class Icon(QWidget):
    def __init__(self, name: str, tone: Tone = "soft", pixels: int = 16) -> None:
        super().__init__()
        self.setFixedSize(pixels, pixels)
        self.show_icon(name, tone)

    def show_icon(self, name: str, tone: Tone = "soft") -> None:
        self._name = name
        self._tone = tone
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._name:
            with QPainter(self) as painter:
                theme.icon(self._name, self._tone).paint(painter, self.rect())


class Badge(QFrame):
    """A word or two on a tinted pill."""

    def __init__(self, text: str = "", tone: Tone = "soft", icon: str = "") -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._icon = Icon(icon, tone, 13)
        self._label = label(style="small_strong", tabular=True)
        content = row(self._icon, self._label, spacing=theme.space.tight)
        content.setContentsMargins(7, 3, 7, 3)
        self.setLayout(content)
        self.show_text(text, tone, icon)

    def text(self) -> str:
        return self._label.text()

    def show_text(self, text: str, tone: Tone = "soft", icon: str = "") -> None:
        self._label.setText(text)
        self._icon.show_icon(icon, tone)
        self._icon.setVisible(bool(icon))
        restyle(self, "tone", tone)
        restyle(self._label, "tone", tone)


class Mark(QWidget):
    """Says "measured", "estimated" or "unavailable". Its tooltip says from what, or why."""

    def __init__(self, basis: Basis = "measured", reason: str = "") -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._lock = Icon("lock-simple", "muted", 13)
        self._label = label(style="small", tone="muted")
        self.setLayout(row(self._lock, self._label, spacing=theme.space.tight))
        self.show_basis(basis, reason)

    def show_basis(self, basis: Basis, reason: str = "") -> None:
        self.basis = basis
        self._lock.setVisible(basis == "unavailable")
        self._label.setText(f"{_SIGNS.get(basis, '')} {basis}".strip())
        self.setToolTip(plain_tooltip(reason))
