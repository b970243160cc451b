"""Buttons, and the control that chooses one of a few views."""

from collections.abc import Callable, Mapping
from typing import Literal

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtWidgets import QButtonGroup, QFrame, QPushButton, QSizePolicy

from rigtune.widgets.parts.layouts import row
from rigtune.widgets.theme import Tone, theme

Kind = Literal["plain", "primary", "link", "flat", "icon"]
_ICON_TONES: dict[Kind, Tone] = {"primary": "on_accent", "link": "accent"}
_LARGE_HEIGHT = 38


def button(
    text: str,
    action: Callable[[], object] | None = None,
    kind: Kind = "plain",
    icon: str = "",
    tip: str = "",
    large: bool = False,
) -> QPushButton:
    """A page has one primary button at most. The "icon" kind shows its text only as a tooltip."""
    widget = QPushButton("" if kind == "icon" else text)
    widget.setProperty("kind", kind)
    widget.setFont(theme.font("heading" if large else "small_strong"))
    widget.setCursor(Qt.CursorShape.PointingHandCursor)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # so that the focus ring shows only to the keyboard
    widget.setAutoDefault(False)
    widget.setToolTip(tip)
    if kind == "icon":
        widget.setAccessibleName(text)
        widget.setToolTip(tip or text)
    if large:
        widget.setMinimumHeight(_LARGE_HEIGHT)
        widget.setIconSize(QSize(18, 18))
    if icon:
        widget.setIcon(theme.icon(icon, _ICON_TONES.get(kind, "text")))
    if action:
        widget.clicked.connect(lambda: action())
    return widget


class Choice(QFrame):
    """Buttons of which one is chosen, at first the first. `name` is for screen readers."""

    chosen = Signal(str)  # the key

    def __init__(self, name: str, buttons: dict[str, QPushButton]) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.buttons = buttons
        self._group = QButtonGroup(self)
        for number, choice in enumerate(buttons.values()):
            choice.setCheckable(True)
            choice.setChecked(number == 0)
            self._group.addButton(choice, number)
        self._group.idToggled.connect(self._announce)

    @property
    def current(self) -> str:
        return list(self.buttons)[self._group.checkedId()]

    def choose(self, key: str) -> None:
        if key in self.buttons:  # a remembered choice may no longer exist
            self.buttons[key].setChecked(True)

    def _announce(self, number: int, checked: bool) -> None:
        if checked:
            self.chosen.emit(self.current)


class Segmented(Choice):
    def __init__(self, name: str, choices: Mapping[str, str]) -> None:
        """`choices` gives each key its text."""
        super().__init__(name, {key: button(text) for key, text in choices.items()})
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.setLayout(row(*self.buttons.values(), spacing=0, margin=2))
