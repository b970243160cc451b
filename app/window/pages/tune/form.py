"""Asks what to tune, for what, and for how long, and gives the flags that say so."""

from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from rigtune.engine.tuning.results import GOALS, REQUEST_ANSWER_TOKENS, REQUEST_PROMPT_TOKENS
from rigtune.widgets.tuning.settings_form import SettingsForm

_AUTOMATIC = "auto"
_BACKENDS = {"embedded": "Embedded engine", "llama.cpp": "My llama.cpp", "both": "Both"}
_FIELDS = {
    "pin": ("Pin", "Such as: batch threads=16"),
    "try": ("Also try", "Such as: threads=12,20"),
    "soak": ("Soak", "Such as 10m, or off. Default: if DIMMs throttle"),
    "llama-dir": ("llama.cpp's folder", "Default: the command's, or the PATH"),
}


class TuneForm(QWidget):
    def __init__(self, *buttons: QWidget) -> None:
        super().__init__()
        self.backend, self.goal, self.budget = QComboBox(), QComboBox(), QComboBox(editable=True)
        for box, choices in ((self.backend, _BACKENDS), (self.goal, GOALS)):
            for name, text in choices.items():
                box.addItem(text[0].upper() + text[1:], name)
        self.goal.setToolTip(
            f"A typical request reads {REQUEST_PROMPT_TOKENS} tokens and writes {REQUEST_ANSWER_TOKENS}."
        )
        self.budget.addItems([_AUTOMATIC, "1m", "5m", "15m", "1h"])
        self.budget.setMinimumWidth(80)
        self.pasted = QPlainTextEdit(tabChangesFocus=True)
        self.pasted.setMaximumHeight(76)
        self.pasted.hide()
        self.pasted.setPlaceholderText(
            "Paste the command that starts your llama-server. It is read, and not run as such."
        )
        self.pasted.setAccessibleName("Your llama-server command")
        self.pasted.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.backend.currentIndexChanged.connect(lambda index: self.pasted.setVisible(index > 0))
        self.wait, self.grid, self.advanced = (
            QCheckBox("&Wait for other work"),
            QCheckBox("Full grid"),
            QCheckBox("&Advanced"),
        )
        self.settings, self.texts, more = (
            SettingsForm(),
            {flag: QLineEdit() for flag in _FIELDS},
            QWidget(visible=False),
        )
        self.advanced.toggled.connect(more.setVisible)

        row, grid, column = QHBoxLayout(), QGridLayout(more), QVBoxLayout(self)
        for text, box in (("&Engine", self.backend), ("Goa&l", self.goal), ("Time bud&get", self.budget)):
            row.addWidget(caption := QLabel(text))
            row.addWidget(box)
            caption.setBuddy(box)
        row.addStretch()
        for widget in (self.wait, self.advanced, *buttons):
            row.addWidget(widget)
        grid.addWidget(self.settings, 0, 0, 1, 5)
        for index, (field, (text, example)) in enumerate(zip(self.texts.values(), _FIELDS.values(), strict=True)):
            field.setPlaceholderText(example)
            field.setAccessibleName(text)
            grid.addWidget(QLabel(text), 1 + index // 2, index % 2 * 2)
            grid.addWidget(field, 1 + index // 2, index % 2 * 2 + 1)
        grid.addWidget(self.grid, 1, 4)
        column.addLayout(row)
        column.addWidget(self.pasted)
        column.addWidget(more)
        for layout in (grid, column):
            layout.setContentsMargins(0, 0, 0, 0)

    def arguments(self) -> list[str]:
        """The pasted command goes by standard input, where no other user can read a key in it."""
        for_llama, budget = self.backend.currentIndex() > 0, self.budget.currentText().strip()
        texts = {flag: field.text().strip() for flag, field in self.texts.items() if for_llama or flag != "llama-dir"}
        return [
            f"--backend={self.backend.currentData()}",
            f"--goal={self.goal.currentData()}",
            *[f"--budget={budget}"] * (budget not in ("", _AUTOMATIC)),
            *["--from=-"] * bool(self.command()),
            *["--wait"] * self.wait.isChecked(),
            *["--grid"] * self.grid.isChecked(),
            *(f"--{flag}={word}" for flag in ("pin", "try") for word in texts.pop(flag).split()),
            *(f"--{flag}={text}" for flag, text in texts.items() if text),
            *self.settings.arguments(),
        ]

    def command(self) -> str:
        return self.pasted.toPlainText().strip() if self.backend.currentIndex() > 0 else ""
