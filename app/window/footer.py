"""The strip that always shows the running job, and stops it."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QProgressBar

from rigtune.app.hosts.command import Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.engine.base.events import Event, Progress, Serving
from rigtune.widgets.parts.badges import Mark
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import STRETCH, holder, row
from rigtune.widgets.parts.text import ElidedLabel
from rigtune.widgets.theme import theme

_HEIGHT = 29
_BAR_STEPS = 1000


class Footer(QFrame):
    stoppable = Signal(bool)

    def __init__(self, host: Host) -> None:
        super().__init__()
        self._host = host
        self._idle_text = ""
        self._addresses: dict[Job, str] = {}
        self._strips = (_JobStrip(), _JobStrip())  # such as a server, and a download beside it
        self.status = self._strips[0].status
        self.stop_button = self._strips[0].stop_button
        self.stop_button.setToolTip("Stop the running job (Ctrl+.)")
        self._legend = holder(
            row(
                Mark("measured", "Timed or read on this machine."),
                Mark("estimated", "Worked out from other figures."),
                Mark("unavailable", "This machine does not give it. It is never shown as 0."),
                spacing=18,
            )
        )
        content = row(*self._strips, STRETCH, self._legend, spacing=24)
        content.setContentsMargins(theme.space.padding, 0, theme.space.padding, 0)
        self.setLayout(content)
        self.setFixedHeight(_HEIGHT)
        host.changed.connect(self._refresh)
        host.job_started.connect(self._follow)
        self._refresh()

    def show_idle_text(self, text: str) -> None:
        self._idle_text = text
        self._refresh()

    def _follow(self, job: Job) -> None:
        if job.command.lane != Lane.WATCHING:
            job.reported.connect(lambda event: self._hear(job, event))

    def _hear(self, job: Job, event: Event) -> None:
        if isinstance(event, Serving):
            self._addresses = {job: f"{event.url}/v1"}
        if isinstance(event, Serving | Progress):
            self._refresh()

    def _refresh(self) -> None:
        long_reads = [job for job in self._host.jobs if job.command.lane == Lane.READING and job.progress]
        jobs = [*self._host.exclusive_jobs, *long_reads]
        first, second = self._strips
        for strip, job in zip(self._strips, jobs, strict=False):
            strip.show_job(job, self._addresses.get(job), is_first=strip is first)
        if not jobs:
            first.show_idle(self._idle_text or "Idle")
        second.setVisible(len(jobs) > 1)
        self._legend.setVisible(len(jobs) <= 1)
        self.stoppable.emit(bool(jobs))


class _JobStrip(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self._job: Job | None = None
        self.status = ElidedLabel(style="small", tone="soft")
        self._bar = QProgressBar(maximum=_BAR_STEPS, textVisible=False)  # never endless: animation costs CPU time
        self._bar.setFixedWidth(120)
        self._bar.setAccessibleName("Progress")
        self.stop_button = button("Stop", self._stop, "flat")
        self.setLayout(row(self.status, self._bar, self.stop_button))

    def show_idle(self, text: str) -> None:
        self._job = None
        self.status.setText(text)
        self._bar.hide()
        self.stop_button.hide()

    def show_job(self, job: Job, address: str | None, is_first: bool) -> None:
        self._job = job
        progress = None if address else job.progress
        if job.is_stopping:
            self.status.setText("Stopping…")
        elif address:
            self.status.setText(f"Serving at {address}")
        elif not job.has_started and not is_first:
            self.status.setText(f"Waiting for its turn: {job.command.title}")
        else:
            self.status.setText(progress.stage if progress else job.command.title)
        self._bar.setVisible(bool(progress and progress.total))
        if progress and progress.total:
            self._bar.setValue(round(_BAR_STEPS * min(1, progress.done / progress.total)))
        self.stop_button.setText("Stop" if job.has_started or is_first else "Cancel")
        self.stop_button.show()

    def _stop(self) -> None:
        if self._job:
            self.status.setText("Stopping…")
            self._job.stop()
