"""Runs the commands that a person could type, and turns their JSON lines into signals."""

import shlex
from collections import deque
from contextlib import suppress

import msgspec
from PySide6.QtCore import QObject, QProcess, QTimer, Signal
from PySide6.QtWidgets import QInputDialog, QLineEdit

from rigtune.app.hosts import SSH_FAILED, Host, Local, Remote
from rigtune.engine.base.events import Error, Event, Notice, Progress, Sample, Serving
from rigtune.engine.machine.lifetime import child_environment
from rigtune.engine.telemetry.monitor.interpretation import Limits
from rigtune.engine.tuning.results import TrialEnded, TuningPlan

_STOP_GRACE_MS = 5000


class _Result(Event, tag="result", frozen=True):
    """Only marks the line: whoever asked for the job knows its keys."""


_EVENTS = Progress | Notice | Error | TuningPlan | TrialEnded | Limits | Serving | _Result


class Job(QObject):
    reported = Signal(object)  # an event
    succeeded = Signal(bytes)  # the result's JSON
    failed = Signal(str, str)  # the message, and details for a bug report
    ended = Signal()  # always, and last

    def __init__(
        self, title: str, command: str, arguments: list[str], samples: type[Event] = Sample, input_text: str = ""
    ) -> None:
        """`samples` is what this command's sample events hold."""
        super().__init__()
        self._input_text = input_text
        self._host: Host = Local()
        self._events = msgspec.json.Decoder(_EVENTS | samples)
        self.title, self._arguments = title, [command, "--json", *arguments]
        self._result, self._error, self._stopped = b"", "", False
        self._process = QProcess(self)
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(self._finish)
        self._process.errorOccurred.connect(self._finish_if_never_started)

    def start(self, host: Host) -> None:
        self._host = host
        if isinstance(host, Remote) and "--unlock" in self._arguments and host.sudo_password is None:
            question = f"Your password for sudo on {host.name}, or nothing if it needs none"
            host.sudo_password = QInputDialog.getText(None, "Unlock", question, QLineEdit.EchoMode.Password)[0]
        invocation = host.invocation(self._arguments, self._input_text)
        self._process.setEnvironment([f"{name}={value}" for name, value in child_environment().items()])
        self._process.start(invocation.words[0], invocation.words[1:])
        self._process.write(invocation.input_bytes)
        if isinstance(host, Local):
            self._process.closeWriteChannel()

    def stop(self) -> None:
        """Ask it to end, which lets the tuner hand over the trials that it has."""
        self._stopped = True
        if isinstance(self._host, Remote):
            self._process.closeWriteChannel()  # a signal would reach only ssh
        else:
            self._process.terminate()
        QTimer.singleShot(_STOP_GRACE_MS, self._process, self._process.kill)

    def wait(self) -> None:
        self._process.waitForFinished(_STOP_GRACE_MS)

    def _read(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data())
            with suppress(msgspec.DecodeError):  # a library printed something
                match event := self._events.decode(line):
                    case _Result():
                        self._result = line
                    case Error():
                        self._error = event.message
                    case _:
                        self.reported.emit(event)

    def _finish_if_never_started(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self._error = f"Cannot start {self._process.program()}: {self._process.errorString()}. Restart Rigtune."
            self._finish()

    def _finish(self) -> None:
        self._read()
        if self._result:
            self.succeeded.emit(self._result)
        elif not self._stopped:
            log = bytes(self._process.readAllStandardError().data()).decode(errors="replace")
            message = self._error or f"{self.title} ended unexpectedly, perhaps for lack of memory. Try again."
            if isinstance(self._host, Remote):
                crashed = self._process.exitStatus() == QProcess.ExitStatus.CrashExit
                message = self._host.explain(SSH_FAILED if crashed else self._process.exitCode(), self._error)
            self.failed.emit(message, f"$ rigtune {shlex.join(self._arguments)}\n{message}\n{log}")
        self.ended.emit()


class JobQueue(QObject):
    """Runs one job at a time, so that none distorts another's measurements."""

    started = Signal(Job)
    emptied = Signal()

    def __init__(self, parent: QObject, host: Host) -> None:
        super().__init__(parent)
        self.host = host
        self._jobs: deque[Job] = deque()

    def add(self, job: Job) -> None:
        job.setParent(self)
        self._jobs.append(job)
        if len(self._jobs) == 1:
            self._start_first()

    def stop(self, wait: bool = False) -> None:
        """Stop the running job and drop those that wait."""
        while len(self._jobs) > 1:
            dropped = self._jobs.pop()
            dropped.ended.emit()
            dropped.deleteLater()
        for job in list(self._jobs):
            job.stop()
            if wait:
                job.wait()

    def _start_first(self) -> None:
        job = self._jobs[0]
        job.ended.connect(self._advance)
        self.started.emit(job)
        job.start(self.host)

    def _advance(self) -> None:
        self._jobs.popleft().deleteLater()
        if self._jobs:
            self._start_first()
        else:
            self.emptied.emit()
