"""Load and clock of each core, and the CPU's own count of thermal throttling."""

import os
from contextlib import suppress
from io import FileIO
from pathlib import Path

from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.readings import CoreReading

_IDLE, _IO_WAIT, _STEAL = 3, 4, 7  # columns of /proc/stat


class Cpus:
    def __init__(self, root: Path, topology: Topology) -> None:
        self._stat, self._cores = root / "proc/stat", topology.cores
        folders = [root / f"sys/devices/system/cpu/cpu{core.cpus[0]}" for core in topology.cores]
        # Kept open: on a large machine, opening them every second would be most of the monitor's cost.
        self._clocks = [_open(folder / "cpufreq/scaling_cur_freq") for folder in folders]
        self._throttles = [
            [_open(folder / f"thermal_throttle/{part}_throttle_count") for part in ("core", "package")]
            for folder in folders
        ]
        self._before, self._throttled_before = self._ticks(), self._throttle_counts()

    def read(self) -> list[CoreReading]:
        before, self._before = self._before, self._ticks()
        throttled_before, self._throttled_before = self._throttled_before, self._throttle_counts()
        loads = {
            cpu: (busy - before[cpu][0]) / (total - before[cpu][1])
            for cpu, (busy, total) in self._before.items()
            if cpu in before and total > before[cpu][1]
        }
        readings = []
        for core, clock, count, count_before in zip(
            self._cores, self._clocks, self._throttled_before, throttled_before, strict=True
        ):
            own, khz = [min(1.0, max(0.0, loads[cpu])) for cpu in core.cpus if cpu in loads], _number(clock)
            readings.append(
                CoreReading(
                    cpus=core.cpus,
                    node=core.node,
                    load=max(own, default=None),
                    busy_cpus=sum(own),
                    hz=khz and khz * 1000,
                    throttled=None if count is None else count != count_before,
                )
            )
        return readings

    def _ticks(self) -> dict[int, tuple[int, int]]:
        """Busy and total time by CPU. Time that a hypervisor took counts as busy."""
        ticks = {}
        for line in self._stat.read_bytes().splitlines()[1:]:
            if line.startswith(b"cpu"):
                name, *columns = line.split()
                times = list(map(int, columns[: _STEAL + 1]))
                ticks[int(name[3:])] = (sum(times) - times[_IDLE] - times[_IO_WAIT], sum(times))
        return ticks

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
