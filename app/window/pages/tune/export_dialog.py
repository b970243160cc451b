"""Shows each export before it is saved or copied."""

from pathlib import Path

from PySide6.QtGui import QFontDatabase, QGuiApplication
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFileDialog, QPlainTextEdit, QVBoxLayout, QWidget

from rigtune.app.cli.results.tuning import ExportResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.files import write_text
from rigtune.engine.export import FORMATS
from rigtune.engine.tuning.store.profile import Profile, profile_text
from rigtune.widgets.parts.banner import Banner


class ExportDialog(QDialog):
    def __init__(self, profile: Profile, host: Host, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export")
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
        self._preview("")
        command = Command(
            "Exporting", ["export", f"--format={name}", "-"], ExportResult, input_text=profile_text(self._profile)
        )
        self._host.run(command, lambda result: self._preview(result.text), self.problem.show_error)

    def _preview(self, text: str) -> None:
        self._text = text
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
