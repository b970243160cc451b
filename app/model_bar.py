"""Chooses the model that the pages work on, and says what it is."""

from pathlib import Path

import msgspec
from PySide6.QtWidgets import QFileDialog, QFrame, QGridLayout, QLabel, QLineEdit, QPushButton

from rigtune.app.jobs import Job, JobQueue
from rigtune.engine.measuring.description import Description
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.text import label

_BUILT_IN = "With no file, the built-in model is used. It is synthetic: random weights, good only for measuring."


class ModelBar(QFrame):
    def __init__(self, jobs: JobQueue) -> None:
        super().__init__()
        self.setObjectName("model-bar")
        self._jobs, self._inspected = jobs, ""
        self.field, self.summary, self.problem = QLineEdit(), label(_BUILT_IN, "quiet"), Banner()
        self.field.setPlaceholderText(f"A .gguf file{jobs.host.name and ' on '}{jobs.host.name}, or hf:OWNER/REPO/FILE")
        self.field.setClearButtonEnabled(True)
        self.field.editingFinished.connect(self._inspect)
        caption, browse = QLabel("M&odel"), QPushButton("&Browse…")
        caption.setBuddy(self.field)
        browse.setEnabled(not jobs.host.name)
        browse.clicked.connect(self._browse)
        grid = QGridLayout(self)
        grid.addWidget(caption, 0, 0)
        grid.addWidget(self.field, 0, 1)
        grid.addWidget(browse, 0, 2)
        grid.addWidget(self.summary, 1, 1, 1, 2)
        grid.addWidget(self.problem, 2, 0, 1, 3)

    def arguments(self) -> list[str]:
        """The end of a command line that names the model."""
        return ["--", self._name()] if self._name() else []

    def _name(self) -> str:
        return self.field.text().strip()

    def _browse(self) -> None:
        folder = str(Path(self._name()).parent)
        path, _ = QFileDialog.getOpenFileName(self, "Choose a model", folder, "GGUF models (*.gguf);;All files (*)")
        if path:
            self.field.setText(path)
            self._inspect()

    def _inspect(self) -> None:
        if self._name() == self._inspected:
            return
        self._inspected = self._name()
        self.problem.hide()
        self.summary.setText("" if self._name() else _BUILT_IN)
        if self._name():
            job = Job("Reading the model", "inspect", self.arguments())
            job.succeeded.connect(self._describe)
            job.failed.connect(self.problem.show_error)
            self._jobs.add(job)

    def _describe(self, result: bytes) -> None:
        description = msgspec.json.decode(result, type=Description)
        self.problem.hide()
        self.summary.setText(description.sentence() if self._name() else _BUILT_IN)
        if description.unsupported_reason:
            self.problem.show_error(description.unsupported_reason)
