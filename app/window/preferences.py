"""The window's remembered size and choices."""

import platformdirs
from PySide6.QtCore import QSettings

FORMAT = 1


class Preferences:
    """Keys are written "page/name". A value of the wrong kind, as after an edit by hand, reads as the default."""

    def __init__(self) -> None:
        path = platformdirs.user_config_path("rigtune") / "window.ini"
        self._settings = QSettings(str(path), QSettings.Format.IniFormat)

    def text(self, key: str, default: str = "") -> str:
        value = self._settings.value(key)
        return value if isinstance(value, str) else default

    def texts(self, key: str) -> list[str]:
        value = self._settings.value(key)
        if isinstance(value, str):  # a list of one is stored as its item
            return [value]
        return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []

    def remember(self, key: str, value: str | list[str]) -> None:
        self._settings.setValue("format", FORMAT)
        self._settings.setValue(key, value)

    def save(self) -> None:
        self._settings.sync()
