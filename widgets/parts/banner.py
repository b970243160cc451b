"""An error or a warning, shown where it happened."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QGuiApplication, QHideEvent
from PySide6.QtWidgets import QFrame, QWidget

from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import row
from rigtune.widgets.parts.text import paragraph, restyle
from rigtune.widgets.theme import Tone, theme


class Banner(QFrame):
    """Hidden until it has something to say. `remedies` are buttons that offer the next step."""

    dismissed = Signal()

    def __init__(self, *remedies: QWidget) -> None:
        super().__init__()
        self.message = paragraph(tone="text")
        self.copy_button = button("Copy details", self._copy, "flat", icon="copy")
        self._icon = Icon("warning")
        self._details = ""
        dismiss = button("", self.hide, "flat", icon="x", tip="Dismiss")
        dismiss.setAccessibleName("Dismiss")
        content = row(self._icon, (self.message, 1), *remedies, self.copy_button, dismiss, margin=theme.space.near)
        self.setLayout(content)
        self.hide()

    def show_error(self, message: str, details: str = "") -> None:
        self._details = details or message
        self._show(message, "danger")

    def show_warning(self, message: str) -> None:
        self._show(message, "warning")

    def hideEvent(self, event: QHideEvent) -> None:
        if self.isHidden():  # itself, and not with its page
            self.dismissed.emit()

    def show_note(self, message: str) -> None:
        self._show(message, "soft")

    def _show(self, message: str, tone: Tone) -> None:
        self.message.setText(message)
        self.copy_button.setVisible(tone == "danger")
        self._icon.show_icon("info" if tone == "soft" else "warning", tone)
        restyle(self, "tone", tone)
        self.show()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._details)
