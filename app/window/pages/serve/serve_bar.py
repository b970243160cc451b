"""Starts the embedded engine's server with a profile's settings."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QPushButton, QSpinBox, QWidget

from rigtune.app.cli.results.model import ServeResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.engine.base.events import Event, Serving
from rigtune.engine.export.launch import serve_arguments
from rigtune.engine.tuning.store.profile import Profile
from rigtune.widgets.text import label, row_of


class ServeBar(QWidget):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self._host, self._arguments = host, list[str]()
        self._job: Job | None = None
        self.status, self.button, self.port = label(), QPushButton("Ser&ve"), QSpinBox(minimum=1, maximum=65535)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.port.setValue(8080)
        caption = QLabel("Por&t")
        caption.setBuddy(self.port)
        self.button.clicked.connect(self._toggle)
        self.setLayout(row := row_of(self.status, caption, self.port, self.button))
        row.setContentsMargins(0, 0, 0, 0)
        self._show_idle()
        self.hide()

    def offer(self, profile: Profile) -> None:
        self.setVisible(bool(self._job) or (profile.backend == "embedded" and profile.model is not None))
        if profile.backend == "embedded" and profile.model:
            self._arguments = serve_arguments(profile)

    def _toggle(self) -> None:
        if self._job:
            self._job.stop()
            return
        self._job = self._host.run(
            Command(
                "Serving",
                ["serve", *self._arguments, "--port", str(self.port.value())],
                ServeResult,
                Lane.SERVING,
                (Serving,),
            )
        )
        self._job.reported.connect(self._show_event)
        self._job.ended.connect(self._show_idle)
        self.status.setText("Starting the server…")
        self.button.setText("Stop ser&ving")
        self.port.setEnabled(False)

    def _show_event(self, event: Event) -> None:
        if isinstance(event, Serving):
            host, port = self._host.name, self.port.value()
            way = f" on {host}; reach it with ssh -N -L {port}:127.0.0.1:{port} {host}" if host else ""
            self.status.setText(
                f"Serving at {event.url}/v1{way}. Live shows its speed. Other jobs wait until it stops."
            )

    def _show_idle(self) -> None:
        self._job = None
        self.status.setText("Serve this model, with these settings, to OpenAI-compatible clients.")
        self.button.setText("Ser&ve")
        self.port.setEnabled(True)
