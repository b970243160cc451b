"""The machine that the window works on. Nothing here waits for it."""

from collections.abc import Callable
from typing import Any, TypeVar

from PySide6.QtCore import QObject, QTimer, Signal

from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.job import Job
from rigtune.app.hosts.transport import Transport

R = TypeVar("R")


class Host(QObject):
    job_started = Signal(Job)
    changed = Signal()  # a job was added, started or ended
    password_needed = Signal()  # answer with `give_password`

    def __init__(self, transport: Transport, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.jobs: list[Job] = []  # those that have not ended, oldest first
        self._transport = transport
        self._sudo_password: str | None = None
        self._is_asking = False
        self._is_closed = False

    @property
    def name(self) -> str:
        """As ssh knows it, or empty for this machine."""
        return self._transport.name

    @property
    def exclusive_jobs(self) -> list[Job]:
        """The measurement or server whose turn it is, and then those that wait for it."""
        return [job for job in self.jobs if job.command.lane.is_exclusive]

    @property
    def is_busy(self) -> bool:
        return any(job.command.lane != Lane.WATCHING for job in self.jobs)

    def run(
        self,
        command: Command[R],
        done: Callable[[R], object] | None = None,
        failed: Callable[[str, str], object] | None = None,
    ) -> Job:
        """It starts from the event loop, so the caller has time to connect to its other signals."""
        job = Job(command, self._transport, self)
        if done:
            job.succeeded.connect(done)
        if failed:
            job.failed.connect(failed)
        job.started.connect(lambda: self._announce(job))
        job.ended.connect(lambda: self._forget(job))
        self.jobs.append(job)
        self.changed.emit()
        QTimer.singleShot(0, self, self._start_ready)
        return job

    def give_password(self, password: str) -> None:
        self._sudo_password = password
        self._is_asking = False
        self._start_ready()

    def forget_password(self) -> None:
        """The next command with --unlock asks again."""
        self._sudo_password = None

    def close(self) -> None:
        """Stop everything, and wait for a tuner to save its trials."""
        self._is_closed = True
        jobs = list(self.jobs)
        for job in jobs:
            job.blockSignals(True)
            job.cancel()
        for job in jobs:
            job.wait()

    def _start_ready(self) -> None:
        waiting = self.exclusive_jobs[1:]
        for job in list(self.jobs):
            if self._is_closed or job.has_started or job in waiting:
                continue
            if not self._uses_sudo(job.command):
                job.start(None)
            elif self._sudo_password is not None:
                job.start(self._sudo_password)
            elif not self._is_asking:
                self._is_asking = True
                self.password_needed.emit()

    def _uses_sudo(self, command: Command[Any]) -> bool:
        return bool(self.name) and "--unlock" in command.arguments

    def _announce(self, job: Job) -> None:
        self.job_started.emit(job)
        self.changed.emit()

    def _forget(self, job: Job) -> None:
        self.jobs.remove(job)
        job.deleteLater()
        self.changed.emit()
        QTimer.singleShot(0, self, self._start_ready)
