"""One command's process, whose JSON lines become signals."""

import shlex
from contextlib import suppress
from typing import Any

import msgspec
from PySide6.QtCore import QObject, QProcess, QTimer, Signal

from rigtune.app.hosts.background import in_background
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.transport import Transport
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Error, Event, Notice, Progress
from rigtune.engine.machine.lifetime import child_environment

_STOP_GRACE_MS = 5000
_KEPT_LOG_BYTES = 32 * 1024


class _Line(msgspec.Struct):
    event: str


class Job(QObject):
    """Made by `Host.run`. One that is stopped before it has a result emits neither `succeeded` nor `failed`."""

    started = Signal()  # its turn has come
    reported = Signal(object)  # an event
    succeeded = Signal(object)  # the command's result
    failed = Signal(str, str)  # the message, and details for a bug report
    ended = Signal()  # always, and last

    def __init__(self, command: Command[Any], transport: Transport, parent: QObject) -> None:
        super().__init__(parent)
        self.command = command
        self.progress: Progress | None = None  # the latest
        self.error = Error("")  # the command's own account of its failure
        self.has_started = False
        self.is_stopping = False
        self.has_ended = False
        self._transport = transport
        kinds: list[type[Event]] = [Progress, Notice, Error, *command.events]
        self._kinds = {kind.__struct_config__.tag: kind for kind in kinds}
        self._is_cancelled = False
        self._stops_with_input = False
        self._result_line = b""
        self._log = b""
        self._process = QProcess(self)
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.readyReadStandardError.connect(self._read_log)
        self._process.finished.connect(self._finish)
        self._process.errorOccurred.connect(self._finish_if_never_started)

    def start(self, sudo_password: str | None) -> None:
        if self.has_started or self.has_ended:
            return
        self.has_started = True
        invocation = self._transport.invocation(self.command.json_arguments, self.command.input_text, sudo_password)
        self._stops_with_input = invocation.stops_with_input
        self.started.emit()
        self._process.setEnvironment([f"{name}={value}" for name, value in child_environment().items()])
        self._process.start(invocation.words[0], invocation.words[1:])
        self._process.write(invocation.input_bytes)
        if not invocation.stops_with_input:
            self._process.closeWriteChannel()

    def stop(self) -> None:
        """Ask it to end, which lets the tuner hand over the trials that it has."""
        if self.has_ended or self.is_stopping:
            return
        self.is_stopping = True
        if not self.has_started:
            self._end()
            return
        if self._stops_with_input:
            self._process.closeWriteChannel()
        else:
            self._process.terminate()
        QTimer.singleShot(_STOP_GRACE_MS, self._process, self._process.kill)

    def cancel(self) -> None:
        """Stop it, and hear nothing more of it but `ended`."""
        self._is_cancelled = True
        self.stop()

    def wait(self) -> None:
        """Blocks, so it is only for a window that has closed."""
        if not self.has_ended and not self._process.waitForFinished(_STOP_GRACE_MS):
            self._process.kill()

    def _read(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data())
            with suppress(msgspec.DecodeError):  # a library printed something
                self._take(line)

    def _take(self, line: bytes) -> None:
        tag = msgspec.json.decode(line, type=_Line).event
        if tag == "result":
            self._result_line = line
        if tag not in self._kinds or self._is_cancelled:
            return
        event = msgspec.json.decode(line, type=self._kinds[tag])
        if isinstance(event, Error):
            self.error = event
            return
        if isinstance(event, Progress):
            self.progress = event
        self.reported.emit(event)

    def _read_log(self) -> None:
        self._log = (self._log + bytes(self._process.readAllStandardError().data()))[-_KEPT_LOG_BYTES:]

    def _finish_if_never_started(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self._fail(f"Cannot start {self._process.program()}: {self._process.errorString()}. Restart Rigtune.")

    def _finish(self, exit_code: int, exit_status: QProcess.ExitStatus) -> None:
        self._read()
        self._read_log()
        if self._result_line and not self._is_cancelled:
            in_background(self, self._decode_result, self._succeed, self._fail)  # a long history takes a while
        elif self.is_stopping:
            self._end()
        else:
            status = exit_code if exit_status == QProcess.ExitStatus.NormalExit else None
            self._fail(self._transport.explain(self.command.title, status, self.error.message))

    def _decode_result(self) -> Any:
        try:
            return msgspec.json.decode(self._result_line, type=self.command.result)
        except msgspec.DecodeError as error:
            raise RigtuneError(f"{self.command.title} gave an unreadable result: {error}. Restart Rigtune.") from error

    def _succeed(self, result: Any) -> None:
        if not self._is_cancelled:
            self.succeeded.emit(result)
        self._end()

    def _fail(self, message: str) -> None:
        if not self._is_cancelled:
            typed = shlex.join(self.command.json_arguments)
            self.failed.emit(message, f"$ rigtune {typed}\n{message}\n{self._log.decode(errors='replace')}")
        self._end()

    def _end(self) -> None:
        self.has_ended = True
        self.ended.emit()
