"""The jobs and files that the Rig page starts and writes."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QInputDialog, QWidget

from rigtune.app.cli.results.base import Result
from rigtune.app.cli.results.machine import BandwidthResult, CheckResult, SoakResult
from rigtune.app.hosts.background import in_background
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.window.page import Context
from rigtune.app.window.pages.rig.watcher import Watcher
from rigtune.engine.base.files import replacing
from rigtune.engine.telemetry.monitor.recording import Header, RecordingWriter
from rigtune.engine.telemetry.monitor.series import CsvLog
from rigtune.engine.telemetry.monitor.timeline import Timeline

R = TypeVar("R")
RECORDINGS = "Recordings (*.jsonl.gz *.jsonl);;All files (*)"
_TEST_PROMPT = ["-p", "512", "-n", "512", "-r", "3"]


class Tasks(QObject):
    told = Signal(str)
    warned = Signal(str)
    failed = Signal(str, str)
    tested = Signal(object)  # the self-test's result

    def __init__(self, context: Context, watcher: Watcher, page: QWidget) -> None:
        super().__init__(page)
        self._context = context
        self._watcher = watcher
        self._page = page

    def measure(self) -> None:
        """The monitor finds the new ceiling by itself."""

        def warn_if_disturbed(measured: BandwidthResult) -> None:
            if measured.is_disturbed:  # so an earlier one may stay on the page
                self.warned.emit(measured.describe_disturbance())

        self._run(Command("Measuring bandwidth", ["bandwidth"], BandwidthResult, Lane.MEASURING), warn_if_disturbed)

    def soak(self) -> None:
        arguments = ["bandwidth", "--soak=10m", *self._watcher.unlock_arguments]
        command = Command("Soaking", arguments, SoakResult, Lane.MEASURING)
        self._run(command, lambda result: self.told.emit(" ".join(result.soak_summary)))

    def run_test_prompt(self) -> None:
        arguments = ["bench", *_TEST_PROMPT, *self._context.state.model.value.arguments()]
        self._run(Command("Running a test prompt", arguments, Result, Lane.MEASURING), None)

    def run_self_test(self) -> None:
        arguments = ["check", *self._watcher.unlock_arguments]
        self._run(Command("Running the self-test", arguments, CheckResult, Lane.MEASURING), self.tested.emit)

    def save_snapshot(self, of_capture: bool) -> None:
        arguments = [f"--sysroot={self._context.sysroot}"] if of_capture else self._watcher.arguments
        if path := self._ask_for_path_on_host("Save a snapshot", "rigtune-snapshot.json"):
            command = Command("Saving a snapshot", ["doctor", f"--snapshot={path}", *arguments], Result)
            self._run(command, lambda _: self.told.emit(f"Saved the snapshot as {path}."))

    def save_recording(self) -> None:
        watch = self._watcher.watch
        if not watch.examination or not watch.has_samples:
            self.warned.emit("There is nothing to save before the first readings.")
            return
        header = Header(watch.examination.topology, watch.examination.diagnosis, watch.examination.bandwidth)
        moments = watch.last_hour()

        def write(path: Path) -> None:
            with path.open("wb") as file, RecordingWriter(file, header) as writer:
                for moment in moments:
                    writer.add(moment)

        self._save("Save the last hour", "rigtune-recording.jsonl.gz", RECORDINGS, write)

    def export_csv(self, timeline: Timeline) -> None:
        frozen = copy.deepcopy(timeline)  # since samples go on coming

        def write(path: Path) -> None:
            with path.open("w", encoding="utf-8", newline="") as file:
                log = CsvLog(file)
                for time, figures in frozen:
                    log.write(time, figures)

        self._save("Export the readings", "rigtune-readings.csv", "CSV (*.csv)", write)

    def _ask_for_path_on_host(self, title: str, name: str) -> str:
        if host := self._context.host.name:
            path, agreed = QInputDialog.getText(self._page, title, f"Path on {host}", text=name)
            return path if agreed else ""
        return QFileDialog.getSaveFileName(self._page, title, name, "JSON (*.json)")[0]

    def _save(self, title: str, name: str, kinds: str, write: Callable[[Path], None]) -> None:
        path, _ = QFileDialog.getSaveFileName(self._page, title, name, kinds)

        def save() -> None:
            with replacing(Path(path)) as partial:
                write(partial)

        if path:
            in_background(self, save, lambda _: self.told.emit(f"Saved {path}."), lambda why: self.failed.emit(why, ""))

    def _run(self, command: Command[R], done: Callable[[R], object] | None) -> None:
        """Once, however often it is asked for meanwhile."""
        if all(job.command != command for job in self._context.host.jobs):
            self._context.host.run(command, done, self.failed.emit)
