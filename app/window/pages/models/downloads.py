"""Runs downloads, and pauses, resumes and discards them. A pause is a stopped command, whose bytes are kept."""

import time

from PySide6.QtCore import QObject, Signal

from rigtune.app.cli.results.library import DownloadResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.app.state.library import Download
from rigtune.engine.base.events import Event
from rigtune.engine.library.entries import Entry
from rigtune.engine.model.unfinished import Transfer


class Downloads(QObject):
    changed = Signal()
    finished = Signal(str, str)  # its name on the hub, and its path here

    def __init__(self, host: Host, parent: QObject) -> None:
        super().__init__(parent)
        self.all: dict[str, Download] = {}  # that are not whole, by name
        self._host = host
        self._jobs: dict[str, Job] = {}
        self._settled: set[str] = set()  # finished or discarded, which a scan that began earlier still lists

    @property
    def shares(self) -> dict[str, float]:
        return {name: download.transfer.share for name, download in self.all.items()}

    def adopt(self, unfinished: list[Transfer]) -> None:
        """Those that an earlier window or a terminal began."""
        for transfer in unfinished:
            if transfer.name not in self._settled:
                self.all.setdefault(transfer.name, Download(transfer))
        self.changed.emit()

    def begin(self, entry: Entry) -> None:
        download = self.all.setdefault(entry.path, Download(Transfer(entry.path, [entry.tensor_bytes or 0], 0)))
        download.entry = entry
        self.resume(entry.path)

    def resume(self, name: str) -> None:
        if name in self._jobs:
            return
        download = self.all[name]
        download.start()
        command = Command("Downloading", ["download", "--", name], DownloadResult, events=(Transfer,))
        job = self._host.run(command, lambda result: self._finish(name, str(result.path)))
        job.failed.connect(lambda message, details: self._fail(download, message))
        job.reported.connect(lambda event: self._hear(download, event))
        job.ended.connect(lambda: self._end(name, download))
        self._jobs[name] = job
        self.changed.emit()

    def pause(self, name: str) -> None:
        if name in self._jobs:
            self._jobs[name].stop()

    def discard(self, name: str) -> None:
        if name in self._jobs:
            self._jobs[name].ended.connect(lambda: self.discard(name))
            self._jobs[name].stop()
        elif download := self.all.pop(name, None):
            self._settled.add(name)
            command = Command("Discarding a download", ["download", "--discard", "--", name], DownloadResult)
            job = self._host.run(command)
            if download.transfer.done_bytes:  # else it may have failed before anything was noted
                job.failed.connect(lambda message, details: self._keep(name, download, message))
            self.changed.emit()

    def _hear(self, download: Download, event: Event) -> None:
        if isinstance(event, Transfer):
            download.advance(event, time.monotonic())
            self.changed.emit()

    def _fail(self, download: Download, message: str) -> None:
        download.error = message

    def _keep(self, name: str, download: Download, message: str) -> None:
        self.all[name] = download
        download.error = message
        self.changed.emit()

    def _finish(self, name: str, path: str) -> None:
        del self.all[name]
        self._settled.add(name)
        self.finished.emit(name, path)

    def _end(self, name: str, download: Download) -> None:
        del self._jobs[name]
        download.is_running = False
        self.changed.emit()
