"""Watches the machine during trials, and marks those that ran beside other work or while something throttled."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import ignore
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.telemetry.monitor.background import BackgroundWatch
from rigtune.engine.telemetry.readings import MachineSample
from rigtune.engine.tuning.competition import Competition
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search.space import Config, Engine, engine_of
from rigtune.engine.tuning.search.trial_runner import Backend
from rigtune.engine.tuning.stages import TrialStage

_UNSETTLED = 0.1


def mappers_of(paths: tuple[Path, ...]) -> list[str]:
    """Name the processes that map any of these files, as far as this user may look."""
    real = tuple(f" {path.resolve()}\n" for path in paths)
    names = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error), Path(f"/proc/{process.pid}/maps").open(errors="surrogateescape") as maps:
            if process.pid != os.getpid() and any(line.endswith(real) for line in maps):
                names.append(f"{process.name()} ({process.pid})")
    return names


def largest_process() -> tuple[str, int] | None:
    """The name and private bytes of the other process that holds most memory."""
    sizes = {}
    for process in psutil.process_iter(["name", "memory_info"]):
        memory = process.info["memory_info"]
        if memory and process.pid != os.getpid():
            sizes[f"{process.info['name']} ({process.pid})"] = memory.rss - memory.shared
    return max(sizes.items(), key=lambda item: item[1], default=None)


def throttling_in(samples: list[MachineSample], throttle_celsius: float | None) -> list[str]:
    hottest = max((dimm.celsius or 0 for sample in samples if (dimm := sample.hottest_dimm())), default=0)
    signs = {
        "the CPU throttled": any(core.throttled for sample in samples for core in sample.cores),
        "the memory controller throttled": any(any(s.throttled_cycles_per_second.values()) for s in samples),
        "a DIMM reached its throttle point": bool(throttle_celsius and hottest >= throttle_celsius),
        "a GPU throttled": any(set(gpu.throttle_reasons or ()) - {"power cap"} for s in samples for gpu in s.gpus),
    }
    return [mark for mark, seen in signs.items() if seen]


def is_unsettled(runs: list[float]) -> bool:
    one_way = runs in (sorted(runs), sorted(runs, reverse=True))
    return len(runs) > 2 and one_way and max(runs) > (1 + _UNSETTLED) * min(runs)


def _stamps_of(paths: tuple[Path, ...]) -> list[tuple[int, int, int]]:
    with suppress(OSError):
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]
    return []


class Supervisor:
    """Hands each trial to its back end, one of which is loaded at a time."""

    def __init__(
        self,
        backends: Mapping[Engine, Backend[Any]],
        paths: tuple[Path, ...],
        topology: Topology,
        throttle_celsius: float | None,
        unlock: bool,
    ) -> None:
        self._backends = backends
        self.workload = next((backend.workload for backend in backends.values()), Workload())
        self._topology = topology
        self._throttle_celsius = throttle_celsius
        self._paths = paths
        self._stamps = _stamps_of(paths)
        self._watch = BackgroundWatch(topology, ignore, unlock)

    def measure(
        self,
        stage: TrialStage,
        settings: Config,
        repeats: int,
        restart: bool,
        limit_seconds: float,
        first_prompt: int | None = None,
    ) -> Trial:
        own = self._backends[engine_of(settings)]
        own.workload = self.workload
        for backend in self._backends.values():
            if backend is not own:
                backend.close()
        self._watch.begin_afresh()
        competition = Competition(self._topology)
        trial = own.measure(stage, settings, repeats, restart, limit_seconds, first_prompt)
        if _stamps_of(self._paths) != self._stamps:
            raise RigtuneError(
                f"{self._paths[0]} was changed or removed during the run. The trials so far are kept: "
                "restore it and use --resume, or tune afresh."
            )
        marks = throttling_in(list(self._watch.samples), self._throttle_celsius)
        # A failed trial's processes may have been killed with their time uncounted, which would pass for others'.
        competitor = competition.busiest(running_only=bool(trial.error))
        if competitor:
            marks.append(f"{competitor} competed for the CPUs")
        if is_unsettled(trial.decode_runs):
            marks.append("its speed had not settled")
        trial.marks = trial.marks + marks
        return trial

    def switch_seconds(self, before: Config | None, after: Config) -> float:
        return self._backends[engine_of(after)].switch_seconds(before, after)

    def close(self) -> None:
        self._watch.close()
        for backend in self._backends.values():
            backend.close()
