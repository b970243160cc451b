"""Holds memory under full load while recording bandwidth and temperatures, to find out whether it throttles."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from rigtune.engine.events import Notice, Progress, Report
from rigtune.engine.machine.arrangement import Seat
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.rate_board import Post, posting
from rigtune.engine.runtime.regions import Region
from rigtune.engine.settings import Settings
from rigtune.engine.telemetry.bandwidth import best_rate
from rigtune.engine.telemetry.monitor import Monitor
from rigtune.engine.telemetry.probe import READ, Probe
from rigtune.engine.telemetry.readings import Drop, Traffic
from rigtune.engine.telemetry.records import Records, Soak, SoakPoint, timestamp
from rigtune.engine.telemetry.throttle import BASELINE_SAMPLES, DropWatch

_SOURCE = "measured: the soak's own reads"
_MEMORY_SAMPLES = 3600
_REST_SECONDS = 60


class _Load:
    """Threads that read their buffers over and over, whenever they are told to."""

    def __init__(self, seats: list[Seat], regions: list[Region], streams: int) -> None:
        self._seats, self._regions, self._streams = seats, regions, streams
        self._done = [(0, 0.0)] * len(seats)  # each thread's bytes, and the seconds that they took
        self._before = list(self._done)
        self._cpu_before = (time.monotonic(), time.process_time())

    @contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()
        threads = [threading.Thread(target=self._read, args=(n, stopped), daemon=True) for n in range(len(self._seats))]
        try:
            for thread in threads:
                thread.start()
            yield
        finally:
            stopped.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()

    def rates(self) -> tuple[dict[int, float], float]:
        """Bytes per second by node, and busy CPUs, since the last call. Only whole passes count, with their time."""
        before, self._before = self._before, list(self._done)
        cpu_before, self._cpu_before = self._cpu_before, (time.monotonic(), time.process_time())
        busy_cpus = (self._cpu_before[1] - cpu_before[1]) / (self._cpu_before[0] - cpu_before[0])
        if any(now == then for now, then in zip(self._before, before, strict=True)):
            self._before = before  # a thread has finished no pass, so the rate is not known yet
            return {}, busy_cpus
        by_node: dict[int, float] = Counter()  # type: ignore[assignment]
        for seat, (read_bytes, seconds), (bytes_then, seconds_then) in zip(
            self._seats, self._before, before, strict=True
        ):
            by_node[seat.memory_node] += (read_bytes - bytes_then) / (seconds - seconds_then)
        return dict(by_node), busy_cpus

    def _read(self, index: int, stopped: threading.Event) -> None:
        os.sched_setaffinity(0, {self._seats[index].cpu})
        region, (read_bytes, seconds) = self._regions[index], self._done[index]
        origin = time.perf_counter() - seconds
        while not stopped.is_set():
            READ(region.address, region.size_bytes, self._streams)
            read_bytes += region.size_bytes
            self._done[index] = (read_bytes, time.perf_counter() - origin)


def run_soak(
    topology: Topology, settings: Settings, seconds: float, unlock: bool, report: Report
) -> tuple[Soak, Soak | None]:
    """Return the record, and that of the last soak like it. An interrupt ends it early, and keeps what it has."""
    probe, records = Probe(topology, settings, report), Records(topology, report)
    regions, nodes = probe.buffers(probe.seats), tuple(sorted({seat.memory_node for seat in probe.seats}))
    record, watch = Soak(timestamp(), nodes, len(probe.seats), [], []), DropWatch(topology, _MEMORY_SAMPLES)

    def follow(stage: str, stage_seconds: float, trace: list[SoakPoint]) -> None:
        started = time.monotonic()
        for sample in monitor.samples():
            (rates, busy_cpus), elapsed = load.rates(), time.monotonic() - started
            post(Post(None, None, rates, _SOURCE, busy_cpus))
            traffic = [Traffic("node", node, rate, _SOURCE) for node, rate in rates.items()]
            problems = {panel: why for panel, why in sample.unavailable.items() if panel != "bandwidth"}
            sample = msgspec.structs.replace(sample, bandwidth=traffic, workload_cpus=busy_cpus, unavailable=problems)
            report(sample := watch.annotate(sample))
            report(Progress(stage, min(elapsed, stage_seconds), stage_seconds))
            _merge(record.drops, sample.drops)
            if rates:
                hottest = sample.hottest_dimm()
                trace.append(SoakPoint(round(elapsed, 1), rates, hottest.celsius if hottest else None))
            if len(trace) == 1 and "dimms" in problems and trace is record.trace:
                report(Notice(str(problems["dimms"]), "note"))
            if elapsed + 0.5 >= stage_seconds and record.trace:
                return

    with Monitor(topology, unlock=unlock) as monitor, posting() as post:
        load = _Load(probe.seats, regions, best_rate(probe.seats, regions)[1])
        try:
            with load.running():
                follow("Soaking", seconds, record.trace)
            if any(drop.cause == "unknown" and not drop.dimm for drop in record.drops):
                follow("Resting, to see whether the drop recovers", _REST_SECONDS, [])
                with load.running():
                    follow("Measuring again", BASELINE_SAMPLES + 2, [])
        except KeyboardInterrupt:
            if not record.trace:
                raise
            record.interrupted = True
    previous = next((s for s in records.newest_first(Soak) if (s.nodes, s.threads) == (nodes, record.threads)), None)
    records.add(record)
    records.remember(record.drops, in_soak=True)
    return record, previous


def _merge(known: list[Drop], new: list[Drop]) -> None:
    """A drop that has found its cause replaces its earlier self."""
    for drop in new:
        known[:] = [other for other in known if (other.place, other.began_at) != (drop.place, drop.began_at)] + [drop]
