"""Shows each export before it is saved or copied."""

from pathlib import Path

import msgspec
from PySide6.QtCore import Qt
from PySide6.QtGui import QFontDatabase, QGuiApplication
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFileDialog, QPlainTextEdit, QVBoxLayout, QWidget

from rigtune.app.hosts import Host, Remote
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.files import write_text
from rigtune.engine.export import FORMATS
from rigtune.engine.tuning.store.profile import Profile, profile_text
from rigtune.widgets.parts.banner import Banner


class _Exported(msgspec.Struct):
    text: str


class ExportDialog(QDialog):
    def __init__(self, profile: Profile, host: Host, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(820, 560)
        self._profile = profile
        self._host = host
        self._text = ""
        self.format = QComboBox()
        self.preview = QPlainTextEdit(readOnly=True)
        self.problem = Banner()
        self.format.addItems(list(FORMATS))
        self.format.setAccessibleName("Format")
        self.format.currentTextChanged.connect(self._show)
        self.preview.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        self.copy_button = buttons.addButton("Cop&y", QDialogButtonBox.ButtonRole.ActionRole)
        self.copy_button.clicked.connect(lambda: QGuiApplication.clipboard().setText(self._text))
        self.save_button = buttons.addButton("&Save as…", QDialogButtonBox.ButtonRole.ActionRole)
        self.save_button.clicked.connect(self._save)
        column = QVBoxLayout(self)
        for widget in (self.format, self.problem, self.preview, buttons):
            column.addWidget(widget)
        self.format.setCurrentText("sh" if profile.llama else "profile")
        self._show(self.format.currentText())

    def _show(self, name: str) -> None:
        self.problem.hide()
        try:
            if isinstance(self._host, Remote):  # launchers name programs by their paths there
                arguments = ["export", f"--format={name}", "-"]
                self._text = self._host.call(arguments, _Exported, profile_text(self._profile)).text
            else:
                self._text = FORMATS[name][0](self._profile)
        except RigtuneError as error:
            self._text = ""
            self.problem.show_error(str(error))
        self.preview.setPlainText(self._text)
        for button in (self.copy_button, self.save_button):
            button.setEnabled(bool(self._text))

    def _save(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Export", FORMATS[self.format.currentText()][1])
        if not path:
            return
        try:
            write_text(Path(path), self._text)
        except RigtuneError as error:
            self.problem.show_error(str(error))
        else:
            self.accept()
