"""Load and clock of each core, and the CPU's own count of thermal throttling."""

import os
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import CoreReading

# Columns of /proc/stat.
_IDLE = 3
_IO_WAIT = 4
_STEAL = 7


class _Ticks(NamedTuple):
    busy: int
    total: int


class _Loads:
    """The share of time that each CPU was busy. Time that a hypervisor took counts as busy."""

    def __init__(self, root: Path) -> None:
        self._stat = root / "proc/stat"
        self._before = self._ticks()

    def since_last_read(self) -> dict[int, float]:
        now = self._ticks()
        loads = {}
        for cpu, ticks in now.items():
            before = self._before.get(cpu)
            if before and ticks.total > before.total:
                share = (ticks.busy - before.busy) / (ticks.total - before.total)
                loads[cpu] = min(1.0, max(0.0, share))
        self._before = now
        return loads

    def _ticks(self) -> dict[int, _Ticks]:
        ticks = {}
        for line in self._stat.read_bytes().splitlines()[1:]:
            if line.startswith(b"cpu"):
                name, *columns = line.split()
                times = list(map(int, columns[: _STEAL + 1]))
                ticks[int(name[3:])] = _Ticks(sum(times) - times[_IDLE] - times[_IO_WAIT], sum(times))
        return ticks


class OtherWork:
    """The CPU time of all but this process. The kernel's totals include processes that have ended since."""

    def __init__(self, root: Path) -> None:
        self._loads = _Loads(root)
        self._started_at = time.monotonic()
        self._own_seconds = time.process_time()

    def busy_cpus(self) -> float:
        """On average, since this was made. Ask once."""
        own_cpus = (time.process_time() - self._own_seconds) / (time.monotonic() - self._started_at)
        return max(0.0, sum(self._loads.since_last_read().values()) - own_cpus)


class Cpus:
    def __init__(self, root: Path, topology: Topology) -> None:
        self._cores = topology.cores
        folders = [root / f"sys/devices/system/cpu/cpu{core.cpus[0]}" for core in topology.cores]
        # Kept open: on a large machine, opening them every second would be most of the monitor's cost.
        self._clocks = [_open(folder / "cpufreq/scaling_cur_freq") for folder in folders]
        self._throttles = [
            [_open(folder / f"thermal_throttle/{part}_throttle_count") for part in ("core", "package")]
            for folder in folders
        ]
        self._loads = _Loads(root)
        self._counts_before = self._throttle_counts()

    def read(self) -> list[CoreReading]:
        loads = self._loads.since_last_read()
        counts = self._throttle_counts()
        readings = []
        for core, clock, count, before in zip(self._cores, self._clocks, counts, self._counts_before, strict=True):
            own_loads = [loads[cpu] for cpu in core.cpus if cpu in loads]
            khz = _number(clock)
            readings.append(
                CoreReading(
                    cpus=core.cpus,
                    node=core.node,
                    load=max(own_loads, default=None),
                    busy_cpus=sum(own_loads),
                    hz=khz * 1000 if khz else None,
                    throttled=None if count is None else count != before,
                )
            )
        self._counts_before = counts
        return readings

    def _throttle_counts(self) -> list[int | None]:
        return [sum(_number(file) or 0 for file in files) if any(files) else None for files in self._throttles]


def _open(path: Path) -> FileIO | None:
    with suppress(OSError):
        return FileIO(path)
    return None


def _number(file: FileIO | None) -> int | None:
    if file:
        with suppress(OSError, ValueError):  # the CPU went offline, or its driver says <unknown>
            return int(os.pread(file.fileno(), 32, 0)) or None
    return None
