"""A field for each of the engine's settings, and for the tests that tuning runs."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGridLayout, QLineEdit, QMenu, QWidget

from rigtune.engine.base.declarations import flag_of, text_of
from rigtune.engine.base.settings import DECLARATIONS, Settings
from rigtune.widgets.parts.layouts import column
from rigtune.widgets.parts.text import ElidedLabel, plain_tooltip
from rigtune.widgets.theme import theme

_FIELDS_PER_ROW = 6
_TEST_LABELS = {"prompt_tokens": "Prompt test", "decode_tokens": "Decode test", "depth": "Depth"}


class SettingsForm(QWidget):
    """The fields take any text: the command checks it, so the window and the terminal refuse alike."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, QLineEdit] = {}
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(theme.space.gap)

    def showEvent(self, event: QShowEvent) -> None:
        if not self.fields:  # they are many, and most runs never unfold them
            self._add_fields()

    def _add_fields(self) -> None:
        for name, declared in DECLARATIONS.items():
            words = [word for word in declared.metavar.split("|") if word.islower()]
            self._add(name, declared.label, declared.help, text_of(getattr(Settings(), name)), words)
        for name, caption in _TEST_LABELS.items():
            self._add(name, caption, "A number of tokens. Default: as the workload has it.", text_of(None), [])

    def arguments(self) -> list[str]:
        """The flags of the fields that were filled in."""
        texts = {name: field.text().strip() for name, field in self.fields.items()}
        return [f"{flag_of(name)}={text}" for name, text in texts.items() if text]

    def _add(self, name: str, caption: str, help: str, default: str, words: list[str]) -> None:
        line, place = divmod(len(self.fields), _FIELDS_PER_ROW)
        field = QLineEdit(placeholderText=default)
        field.setToolTip(plain_tooltip(help))
        field.setAccessibleName(caption)
        field.textChanged.connect(self.changed)
        if words:
            choices = field.addAction(theme.icon("caret-down", "muted"), QLineEdit.ActionPosition.TrailingPosition)
            choices.setText(f"Choices of {caption}")
            choices.setShortcut("Down")
            choices.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
            choices.triggered.connect(lambda: _offer(field, words))
        self.fields[name] = field
        self._grid.addLayout(column(ElidedLabel(caption, "small", "muted"), field, spacing=3), line, place)
        self._grid.setColumnStretch(place, 1)


def _offer(field: QLineEdit, words: list[str]) -> None:
    """Made only when it is wanted, since a combo box for each field would stall the window."""
    menu = QMenu(field)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for word in words:
        menu.addAction(word)
    menu.triggered.connect(lambda action: field.setText(action.text()))
    menu.popup(field.mapToGlobal(field.rect().bottomLeft()))
