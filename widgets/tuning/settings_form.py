"""A field for each of the engine's settings, and for the tests that tuning runs."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QGridLayout, QWidget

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
        self.fields: dict[str, QComboBox] = {}
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(theme.space.gap)

    def showEvent(self, event: QShowEvent) -> None:
        if not self.fields:  # they are many, and most runs never unfold them
            self._add_fields()

    def _add_fields(self) -> None:
        for name, declared in DECLARATIONS.items():
            words = [word for word in declared.metavar.split("|") if word.islower()]
            self._add(name, declared.label, declared.help, [text_of(getattr(Settings(), name)), *words])
        for name, caption in _TEST_LABELS.items():
            self._add(name, caption, "A number of tokens. Default: as the workload has it.", [text_of(None)])

    def arguments(self) -> list[str]:
        """The flags of the fields that were changed."""
        flags = []
        for name, field in self.fields.items():
            text = field.currentText().strip()
            if text not in ("", field.itemText(0)):
                flags.append(f"{flag_of(name)}={text}")
        return flags

    def _add(self, name: str, caption: str, help: str, choices: list[str]) -> None:
        line, place = divmod(len(self.fields), _FIELDS_PER_ROW)
        field = QComboBox(editable=True)
        field.addItems(list(dict.fromkeys(choices)))
        field.setToolTip(plain_tooltip(help))
        field.setAccessibleName(caption)
        field.setMinimumWidth(80)
        field.currentTextChanged.connect(self.changed)
        self.fields[name] = field
        self._grid.addLayout(column(ElidedLabel(caption, "small", "muted"), field, spacing=3), line, place)
        self._grid.setColumnStretch(place, 1)
