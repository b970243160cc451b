"""Starts and stops the host's server, and keeps what it reports."""

from collections.abc import Sequence

from PySide6.QtCore import QObject, Signal

from rigtune.app.cli.results.model import ServeResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.app.state.server import Phase, ServerState
from rigtune.engine.base.events import Event, ExpertUse, Notice, Requests, Sample, Serving

_EVENTS = (Serving, Requests, Sample, ExpertUse)


class Server(QObject):
    changed = Signal()
    warned = Signal(str)
    failed = Signal(str, str)  # the cause, and details that end with the server's last lines

    def __init__(self, host: Host, parent: QObject) -> None:
        super().__init__(parent)
        self.state = ServerState()
        self._host = host
        self._job: Job | None = None

    def start(self, arguments: Sequence[str], profile_text: str = "") -> None:
        """Any server that is running gives way to it."""
        if self._job:
            self._job.cancel()
        state = ServerState(Phase.STARTING)
        if any(job.command.lane is Lane.MEASURING for job in self._host.jobs):
            state.stage = "Waiting for a measurement to end"
        job = self._host.run(
            Command("Serving", ["serve", *arguments], ServeResult, Lane.SERVING, _EVENTS, profile_text)
        )
        job.reported.connect(self._hear)
        job.failed.connect(self._fail)
        job.ended.connect(lambda: self._end(state))
        self.state = state
        self._job = job
        self.changed.emit()

    def stop(self) -> None:
        if self._job:
            self.state.phase = Phase.STOPPING
            self.changed.emit()
            self._job.stop()

    def _hear(self, event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            self.warned.emit(event.message)
        if isinstance(event, Sample) and not event.experts:  # an idle engine sends one each second
            return
        self.state.hear(event)
        self.changed.emit()

    def _fail(self, message: str, details: str) -> None:
        self.state.end(Phase.FAILED)
        self.failed.emit(message, details)

    def _end(self, state: ServerState) -> None:
        if state is not self.state:  # it gave way
            return
        self._job = None
        if state.phase is not Phase.FAILED:
            state.end(Phase.STOPPED)
        self.changed.emit()
