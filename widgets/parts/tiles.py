"""Chooses one of a few things that each need a sentence."""

from collections.abc import Mapping
from dataclasses import dataclass

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QPushButton, QSizePolicy

from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.buttons import Choice
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.parts.text import ElidedLabel, paragraph
from rigtune.widgets.theme import theme

_COLUMNS = 3
_LEAST_HEIGHT = 86


@dataclass(frozen=True)
class Tile:
    icon: str
    title: str
    sentence: str


class Tiles(Choice):
    def __init__(self, name: str, tiles: Mapping[str, Tile]) -> None:
        super().__init__(name, {key: _button(tile) for key, tile in tiles.items()})
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(theme.space.near)
        for index, each in enumerate(self.buttons.values()):
            grid.addWidget(each, *divmod(index, _COLUMNS))


def _button(tile: Tile) -> QPushButton:
    widget = QPushButton()
    widget.setAccessibleName(tile.title)
    widget.setAccessibleDescription(tile.sentence)
    widget.setCursor(Qt.CursorShape.PointingHandCursor)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    widget.setMinimumHeight(_LEAST_HEIGHT)
    icon = Icon(tile.icon, pixels=18)
    title = ElidedLabel(tile.title, "strong")
    sentence = paragraph(tile.sentence, "small", "muted")
    sentence.setAlignment(Qt.AlignmentFlag.AlignTop)
    sentence.setMinimumHeight(2 * sentence.fontMetrics().lineSpacing())  # so that neighbours' titles are level
    for part in (icon, title, sentence):
        part.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
    widget.toggled.connect(lambda chosen: icon.show_icon(tile.icon, "accent" if chosen else "soft"))
    content = column(STRETCH, row(icon, (title, 1)), sentence, STRETCH, spacing=theme.space.tight)
    content.setContentsMargins(theme.space.gap, theme.space.tight, theme.space.near, theme.space.tight)
    widget.setLayout(content)
    return widget
