"""Which of the theme's two looks the window wears."""

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QGuiApplication

from rigtune.app.window.preferences import Preferences
from rigtune.widgets.theme import theme

SCHEMES = {"system": "As the &desktop", "light": "&Light", "dark": "Dar&k"}
_KEY = "window/theme"


class Appearance(QObject):
    def __init__(self, preferences: Preferences, scheme: str | None, parent: QObject) -> None:
        """`scheme` is for this start only. Without it, the remembered one is used."""
        super().__init__(parent)
        self._preferences = preferences
        remembered = preferences.text(_KEY)
        self.scheme = scheme or (remembered if remembered in SCHEMES else "system")
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply)
        self._apply()

    def choose(self, scheme: str) -> None:
        self.scheme = scheme
        self._preferences.remember(_KEY, scheme)
        self._apply()

    def _apply(self) -> None:
        if self.scheme == "system":
            theme.apply(dark=QGuiApplication.styleHints().colorScheme() != Qt.ColorScheme.Light)
        else:
            theme.apply(dark=self.scheme == "dark")
