"""A field for each of the engine's settings, and for the tests that tuning runs."""

import html

from PySide6.QtWidgets import QComboBox, QGridLayout, QGroupBox, QLabel

from rigtune.engine.base.declarations import flag_of, text_of
from rigtune.engine.base.settings import DECLARATIONS, Settings
from rigtune.engine.measuring.speeds import Workload

_FIELDS_PER_ROW = 4
_WORKLOAD_LABELS = {"prompt_tokens": "Prompt test", "decode_tokens": "Decode test", "depth": "Depth"}


class SettingsForm(QGroupBox):
    """The fields take any text: the command checks it, so the window and the terminal refuse alike."""

    def __init__(self) -> None:
        super().__init__("The baseline to beat, and the tests in tokens")
        self.fields: dict[str, QComboBox] = {}
        self._grid = QGridLayout(self)
        for name, declared in DECLARATIONS.items():
            words = [word for word in declared.metavar.split("|") if word.islower()]
            self._add(name, declared.label, declared.help, [text_of(getattr(Settings(), name)), *words])
        for name, caption in _WORKLOAD_LABELS.items():
            self._add(name, caption, "A number of tokens.", [str(getattr(Workload(), name))])

    def arguments(self) -> list[str]:
        """The flags of the fields that were changed."""
        texts = ((name, field.currentText().strip(), field.itemText(0)) for name, field in self.fields.items())
        return [f"{flag_of(name)}={text}" for name, text, default in texts if text not in ("", default)]

    def _add(self, name: str, caption: str, help: str, choices: list[str]) -> None:
        row, place = divmod(len(self.fields), _FIELDS_PER_ROW)
        field = self.fields[name] = QComboBox(editable=True)
        field.addItems(list(dict.fromkeys(choices)))
        field.setToolTip(f"<p>{html.escape(help)}</p>")
        field.setAccessibleName(caption)
        self._grid.addWidget(QLabel(caption), row, 2 * place)
        self._grid.addWidget(field, row, 2 * place + 1)
        self._grid.setColumnStretch(2 * place + 1, 1)
