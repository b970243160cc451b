"""Keeps a monitor running beside the jobs, and gathers what it reports."""

import time

from PySide6.QtCore import QObject, Signal

from rigtune.app.cli.results.machine import MonitorResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.app.state.rig import Watch
from rigtune.engine.base.events import Event, Notice, Serving
from rigtune.engine.telemetry.doctor.verdicts import Examination
from rigtune.engine.telemetry.readings import Limits, MachineSample

_MOST_SAMPLES_PER_DRAWING = 5
_DRAWING_SECONDS_PER_SAMPLE = 0.024  # of CPU time


class Watcher(QObject):
    changed = Signal()
    noticed = Signal(object)  # a notice
    failed = Signal(str, str)

    def __init__(self, host: Host, parent: QObject) -> None:
        super().__init__(parent)
        self.watch = Watch()
        self.pid = ""  # of the watched process, as it was typed
        self.is_unlocked = False
        self._host = host
        self._monitor: Job | None = None
        self._tuner: Job | None = None
        self._undrawn_samples = _MOST_SAMPLES_PER_DRAWING
        self._drawn_at_cpu_seconds = 0.0
        host.job_started.connect(self._follow)

    @property
    def is_watching(self) -> bool:
        return self._monitor is not None

    @property
    def arguments(self) -> list[str]:
        """For any command that is to see what the monitor sees."""
        return [*([f"--pid={self.pid}"] if self.pid else []), *self.unlock_arguments]

    @property
    def unlock_arguments(self) -> list[str]:
        return ["--unlock"] if self.is_unlocked else []

    def start(self) -> None:
        """Afresh, which examines the machine again. What was read so far is kept."""
        self.stop()
        events = (Examination, Limits, MachineSample)
        command = Command(
            "The monitor", ["monitor", "--examine", *self.arguments], MonitorResult, Lane.WATCHING, events
        )
        self._monitor = self._host.run(command, self._go_on_without_process, self._fail)
        self._monitor.reported.connect(self.take)

    def stop(self) -> None:
        if self._monitor:
            self._monitor.cancel()
        self._monitor = None

    def watch_process(self, pid: str) -> None:
        """With none, the whole machine."""
        if pid != self.pid:
            self.pid = pid
            self.start()

    def unlock(self) -> None:
        self.is_unlocked = True
        self._host.forget_password()
        self.start()

    def take(self, event: Event) -> None:
        self.watch.take(event)
        if isinstance(event, Notice):
            self.noticed.emit(event)
        if isinstance(event, MachineSample):
            if any(why.unlockable for why in event.unavailable.values()):  # the password was declined
                self.is_unlocked = False
            if self.watch.is_paused or not self._is_drawing_due():
                return
        self.changed.emit()

    def _is_drawing_due(self) -> bool:
        """The window must take little from the model, and less from a trial. So a costly page is drawn less often."""
        self._undrawn_samples += 1
        spent_seconds = time.thread_time() - self._drawn_at_cpu_seconds
        is_affordable = not self._tuner and spent_seconds <= self._undrawn_samples * _DRAWING_SECONDS_PER_SAMPLE
        if not is_affordable and self._undrawn_samples < _MOST_SAMPLES_PER_DRAWING:
            return False
        self._undrawn_samples = 0
        self._drawn_at_cpu_seconds = time.thread_time()
        return True

    def _go_on_without_process(self, result: MonitorResult | None) -> None:
        """Unlocked no longer, since a password would be asked for out of the blue."""
        self._monitor = None
        if self.pid:
            self.pid = ""
            self.is_unlocked = False
            self.start()
        self.changed.emit()

    def _fail(self, message: str, details: str) -> None:
        self.failed.emit(message, details)
        self._go_on_without_process(None)

    def _follow(self, job: Job) -> None:
        """Mark each job and each trial, since those are where settings change."""

        def mark_trial(event: Event) -> None:
            if event.__struct_config__.tag == "trial":  # its type would take long to import
                self._tuner = job
                self.watch.changed_at.append(time.time())

        def watch_server(event: Event) -> None:
            """The embedded engine posts its own rates. An unlocked monitor would ask for its password again."""
            if isinstance(event, Serving) and event.pid and not self.arguments:
                self.watch_process(str(event.pid))

        def forget() -> None:
            self._tuner = None

        if job.command.lane.is_exclusive:
            self.watch.changed_at.append(time.time())
            job.reported.connect(mark_trial)
            job.reported.connect(watch_server)
            job.ended.connect(forget)
