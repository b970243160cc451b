"""Shows each export before it is saved or copied."""

from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QDialog, QFileDialog, QListWidget, QListWidgetItem, QPlainTextEdit, QWidget

from rigtune.app.cli.results.tuning import ExportResult
from rigtune.app.hosts.background import in_background
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.job import Job
from rigtune.app.window.page import Context
from rigtune.engine.base.files import write_text
from rigtune.engine.export import FORMATS
from rigtune.engine.tuning.store.profile import Profile, profile_text
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import column, row
from rigtune.widgets.parts.text import ElidedLabel
from rigtune.widgets.theme import theme

_ROW_HEIGHT = 32
_TITLES = {
    "profile": "Rigtune profile",
    "sh": "Shell script",
    "systemd": "systemd unit",
    "llama-swap": "llama-swap config",
    "llama-preset": "llama-server preset",
    "ollama": "Ollama Modelfile",
    "sbatch": "SLURM job",
    "json": "Result as JSON",
    "csv": "Trials as CSV",
    "markdown": "Report in Markdown",
    "html": "Report in HTML",
}


class ExportDialog(QDialog):
    """The host writes each text, since launchers name programs by their paths there. It is saved on this machine."""

    def __init__(self, profile: Profile, context: Context, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(900, 560)
        self._context = context
        self._profile_text = profile_text(profile)
        self._key = f"export/{profile.backend}"
        self._texts: dict[str, str] = {}
        self._job: Job | None = None
        self.formats = QListWidget()
        for name in FORMATS:
            QListWidgetItem(_TITLES.get(name, name), self.formats).setSizeHint(QSize(0, _ROW_HEIGHT))
        self.formats.setAccessibleName("Format")
        self.formats.setFixedWidth(180)
        self.preview = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.preview.setAccessibleName("Preview")
        self.preview.setFont(theme.font("code"))
        self.problem = Banner()
        self.status = ElidedLabel(style="small", tone="muted")
        self.copy_button = button("Copy", self._copy, icon="copy")
        self.save_button = button("Save as…", self._save, "primary", "floppy-disk")
        panes = row(self.formats, (column(self.problem, (self.preview, 1)), 1), spacing=theme.space.gap)
        buttons = row((self.status, 1), button("Close", self.reject), self.copy_button, self.save_button)
        self.setLayout(column((panes, 1), buttons, spacing=theme.space.gap, margin=theme.space.padding))
        self.formats.currentRowChanged.connect(self._fetch)
        self.finished.connect(self._cancel)
        remembered = context.preferences.text(self._key)
        usual = "sh" if profile.llama else "profile"
        self.choose(remembered if remembered in FORMATS else usual)

    @property
    def format(self) -> str:
        return list(FORMATS)[self.formats.currentRow()]

    def choose(self, name: str) -> None:
        self.formats.setCurrentRow(list(FORMATS).index(name))

    def _fetch(self) -> None:
        self._cancel()
        self.problem.hide()
        self._show()
        if self.format not in self._texts:
            self.status.setText("Writing…")
            arguments = ["export", f"--format={self.format}", "-"]
            command = Command("Exporting", arguments, ExportResult, input_text=self._profile_text)
            self._job = self._context.host.run(command, self._keep, self._refuse)

    def _cancel(self) -> None:
        if self._job:
            self._job.cancel()

    def _keep(self, exported: ExportResult) -> None:
        self._texts[self.format] = exported.text
        self._show()

    def _refuse(self, message: str, details: str) -> None:
        self.status.setText("")
        self.problem.show_error(message, details)

    def _show(self) -> None:
        text = self._texts.get(self.format, "")
        self.status.setText(FORMATS[self.format][1])
        self.preview.setPlainText(text)
        self.copy_button.setEnabled(bool(text))
        self.save_button.setEnabled(bool(text))

    def _copy(self) -> None:
        self._context.preferences.remember(self._key, self.format)
        QGuiApplication.clipboard().setText(self._texts[self.format])
        self.status.setText("Copied.")

    def _save(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Export", FORMATS[self.format][1])
        if path:
            self._context.preferences.remember(self._key, self.format)
            text = self._texts[self.format]
            in_background(self, lambda: write_text(Path(path), text), lambda _: self.accept(), self.problem.show_error)
