"""A watched process: whether it lives, its CPU time and disk reads, and where its threads run."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine import sysfs
from rigtune.engine.telemetry.readings import ProcessReading

# Fields of a thread's stat, after its name.
_STATE = 0
_LAST_CPU = 36


class _Totals(NamedTuple):
    read_at: float
    cpu_seconds: float
    disk_bytes: int | None


class Watched:
    def __init__(self, pid: int) -> None:
        try:
            self.process = psutil.Process(pid)
            self.name = self.process.name()
            self._before = self._totals()
        except psutil.Error as error:
            raise InputError(f"There is no process {pid}. Find its number with pgrep -a NAME.") from error

    def read(self) -> ProcessReading | None:
        """Return None once it has ended."""
        try:
            if not self.process.is_running() or self.process.status() == psutil.STATUS_ZOMBIE:
                return None
            now = self._totals()
        except psutil.NoSuchProcess:
            return None
        before = self._before
        self._before = now
        seconds = now.read_at - before.read_at
        busy_cpus = (now.cpu_seconds - before.cpu_seconds) / seconds
        disk_bytes_per_second = None
        if now.disk_bytes is not None and before.disk_bytes is not None:
            disk_bytes_per_second = (now.disk_bytes - before.disk_bytes) / seconds
        return ProcessReading(self.process.pid, self.name, busy_cpus, disk_bytes_per_second)

    def busy_threads(self, seconds: float, looks: int = 20) -> list[list[int]]:
        """At each look, the CPUs of the threads that were running then and for most of the time."""
        seen: list[dict[str, int]] = []
        for _ in range(looks):
            seen.append({})
            for path in Path(f"/proc/{self.process.pid}/task").glob("*"):
                fields = (sysfs.text(path / "stat") or "").rpartition(")")[2].split()
                if fields and fields[_STATE] == "R":
                    seen[-1][path.name] = int(fields[_LAST_CPU])
            time.sleep(seconds / looks)
        running = Counter(thread for look in seen for thread in look)
        return [[cpu for thread, cpu in look.items() if 2 * running[thread] >= looks] for look in seen]

    def _totals(self) -> _Totals:
        times = self.process.cpu_times()
        read_bytes = None
        with suppress(psutil.AccessDenied, AttributeError):  # another user's, or a kernel that does not count
            read_bytes = self.process.io_counters().read_bytes
        return _Totals(time.monotonic(), times.user + times.system, read_bytes)
