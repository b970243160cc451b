"""Finds the CPU time that work other than the tuner's took, whether or not its processes can still be seen."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rigtune.engine.machine import sysfs
from rigtune.engine.machine.topology import Topology

UNSEEN_WORK = "short-lived or hidden work"
_LEAST_COMPETING_CPUS = 0.3
_COMPETING_SHARE = 0.02  # of the allowed CPUs
_SHORTEST_SECONDS = 0.2  # CPU time is counted in hundredths of a second


@dataclass
class CpuSeconds:
    """The CPU time used so far, at one moment."""

    at: float
    total: float  # on the allowed CPUs, by the kernel's own count
    reaped: float = 0.0  # by the children that the tuner and its descendants have waited for
    ours: dict[psutil.Process, float] = field(default_factory=dict)
    kernel: dict[psutil.Process, float] = field(default_factory=dict)
    others: dict[psutil.Process, float] = field(default_factory=dict)


def read_cpu_seconds(cpus: set[int]) -> CpuSeconds:
    family = {psutil.Process(), *psutil.Process().children(recursive=True)}
    seconds = CpuSeconds(time.monotonic(), _busy_seconds(cpus))
    for process in psutil.process_iter(["cpu_times"]):
        times = process.info["cpu_times"]
        if times is None:
            continue
        own = times.user + times.system
        if process in family:
            seconds.ours[process] = own
            seconds.reaped += times.children_user + times.children_system
        elif times.user:
            seconds.others[process] = own
        else:  # a kernel thread, which never runs user code, works for the trial as likely as not
            seconds.kernel[process] = own
    return seconds


def _busy_seconds(cpus: set[int]) -> float:
    """Interrupts are left out, since a trial's own disk reads cause them."""
    names = {f"cpu{cpu}" for cpu in cpus}
    ticks = 0
    for line in (sysfs.text(Path("/proc/stat")) or "").splitlines():
        name, _, counts = line.partition(" ")
        if name in names:
            user, nice, system = map(int, counts.split()[:3])
            ticks += user + nice + system
    return ticks / os.sysconf("SC_CLK_TCK")


def foreign_seconds(before: CpuSeconds, after: CpuSeconds) -> float:
    """The CPU time between two moments that was neither the tuner's nor a kernel thread's."""
    # Waiting for a child adds the time of its whole life, some of which lies before the first moment.
    ended_earlier = sum(seconds for process, seconds in before.ours.items() if process not in after.ours)
    reaped = max(0.0, after.reaped - before.reaped - ended_earlier)
    ours = sum(_growth(before.ours, after.ours).values())
    kernel = sum(_growth(before.kernel, after.kernel).values())
    return after.total - before.total - reaped - ours - kernel


def _growth(before: dict[psutil.Process, float], after: dict[psutil.Process, float]) -> dict[psutil.Process, float]:
    return {process: seconds - before.get(process, 0.0) for process, seconds in after.items()}


class Competition:
    """The CPU time of other work since it was made."""

    def __init__(self, topology: Topology) -> None:
        self._allowed = set(topology.allowed_cpus)
        self._before = read_cpu_seconds(self._allowed)

    def busiest(self, running_only: bool = False) -> str | None:
        """Name the main competitor, if together they took enough to matter."""
        now = read_cpu_seconds(self._allowed)
        used = {}
        for process, seconds in _growth(self._before.others, now.others).items():
            with suppress(psutil.Error):
                if seconds > 0 and self._allowed.intersection(process.cpu_affinity()):
                    used[f"{process.name()} ({process.pid})"] = seconds
        if not running_only:
            used[UNSEEN_WORK] = max(0.0, foreign_seconds(self._before, now) - sum(used.values()))
        competing_cpus = sum(used.values()) / max(_SHORTEST_SECONDS, now.at - self._before.at)
        if competing_cpus < max(_LEAST_COMPETING_CPUS, _COMPETING_SHARE * len(self._allowed)):
            return None
        return max(used, key=lambda name: used[name])
