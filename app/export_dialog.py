"""Shows a profile before it is saved or copied."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontDatabase, QGuiApplication
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFileDialog, QPlainTextEdit, QVBoxLayout, QWidget

from rigtune.engine.errors import RigtuneError
from rigtune.engine.files import write_text
from rigtune.engine.tuning.profile import Profile, profile_text
from rigtune.widgets.banner import Banner


class ExportDialog(QDialog):
    def __init__(self, profile: Profile, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Save profile")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(720, 520)
        self._text = profile_text(profile)
        self.preview, self.problem = QPlainTextEdit(self._text, readOnly=True), Banner()
        self.preview.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        copy = buttons.addButton("Cop&y", QDialogButtonBox.ButtonRole.ActionRole)
        copy.clicked.connect(lambda: QGuiApplication.clipboard().setText(self._text))
        self.save_button = buttons.addButton("&Save as…", QDialogButtonBox.ButtonRole.ActionRole)
        self.save_button.clicked.connect(self._save)
        column = QVBoxLayout(self)
        for widget in (self.preview, self.problem, buttons):
            column.addWidget(widget)

    def _save(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save profile", "rigtune.toml", "Profiles (*.toml)")
        if not path:
            return
        try:
            write_text(Path(path), self._text)
        except RigtuneError as error:
            self.problem.show_error(str(error))
        else:
            self.accept()
