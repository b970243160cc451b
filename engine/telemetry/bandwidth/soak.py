"""Holds memory under full load while recording bandwidth and temperatures, to find out whether it throttles."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.arrangement import PinnedThread
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.rate_board import Post, posting
from rigtune.engine.runtime.memory.regions import Region
from rigtune.engine.telemetry.bandwidth.measurement import best_rate
from rigtune.engine.telemetry.bandwidth.probe import READ, Probe
from rigtune.engine.telemetry.monitor.sampling import Monitor
from rigtune.engine.telemetry.monitor.throttle import BASELINE_SAMPLES, DropWatch
from rigtune.engine.telemetry.readings import Drop, Traffic
from rigtune.engine.telemetry.records import Records, Soak, SoakPoint, timestamp

_SOURCE = "measured: the soak's own reads"
_MEMORY_SAMPLES = 3600
_REST_SECONDS = 60


class _Done(NamedTuple):
    """A thread's whole passes so far."""

    read_bytes: int = 0
    seconds: float = 0.0


class _Load:
    """Threads that read their buffers over and over, whenever they are told to."""

    def __init__(self, readers: list[PinnedThread], regions: list[Region], streams: int) -> None:
        self._readers = readers
        self._regions = regions
        self._streams = streams
        self._done = [_Done() for _ in readers]
        self._before = list(self._done)
        self._asked_at = time.monotonic()
        self._cpu_seconds = time.process_time()

    @contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()
        threads = [
            threading.Thread(target=self._read, args=(n, stopped), daemon=True) for n in range(len(self._readers))
        ]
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
        asked_at = time.monotonic()
        cpu_seconds = time.process_time()
        busy_cpus = (cpu_seconds - self._cpu_seconds) / (asked_at - self._asked_at)
        self._asked_at = asked_at
        self._cpu_seconds = cpu_seconds
        done = list(self._done)
        if any(now == then for now, then in zip(done, self._before, strict=True)):
            return {}, busy_cpus  # a thread has finished no pass, so the rate is not known yet
        by_node: dict[int, float] = defaultdict(float)
        for thread, now, then in zip(self._readers, done, self._before, strict=True):
            by_node[thread.memory_node] += (now.read_bytes - then.read_bytes) / (now.seconds - then.seconds)
        self._before = done
        return dict(by_node), busy_cpus

    def _read(self, index: int, stopped: threading.Event) -> None:
        os.sched_setaffinity(0, {self._readers[index].cpu})
        region = self._regions[index]
        read_bytes, seconds = self._done[index]
        origin = time.perf_counter() - seconds
        while not stopped.is_set():
            READ(region.address, region.size_bytes, self._streams)
            read_bytes += region.size_bytes
            self._done[index] = _Done(read_bytes, time.perf_counter() - origin)


def run_soak(
    topology: Topology, settings: Settings, seconds: float, unlock: bool, report: Report
) -> tuple[Soak, Soak | None]:
    """Return the record, and that of the last soak like it. An interrupt ends it early, and keeps what it has."""
    probe = Probe(topology, settings, report)
    regions = probe.buffers(probe.readers)
    nodes = tuple(sorted({thread.memory_node for thread in probe.readers}))
    record = Soak(timestamp(), nodes, len(probe.readers), [], [])
    watch = DropWatch(topology, _MEMORY_SAMPLES)

    def follow(stage: str, stage_seconds: float, trace: list[SoakPoint]) -> None:
        started = time.monotonic()
        for sample in monitor.samples():
            rates, busy_cpus = load.rates()
            elapsed = time.monotonic() - started
            post(Post(None, None, rates, _SOURCE, busy_cpus, node_bytes_are_measured=True))
            traffic = [Traffic("node", node, rate, _SOURCE) for node, rate in rates.items()]
            problems = {panel: why for panel, why in sample.unavailable.items() if panel != "bandwidth"}
            sample = msgspec.structs.replace(sample, bandwidth=traffic, workload_cpus=busy_cpus, unavailable=problems)
            sample = watch.annotate(sample)
            report(sample)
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
        load = _Load(probe.readers, regions, best_rate(probe.readers, regions)[1])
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
    records = Records(topology, report)
    previous = next((s for s in records.newest_first(Soak) if (s.nodes, s.threads) == (nodes, record.threads)), None)
    records.add(record)
    records.remember(record.drops, in_soak=True)
    return record, previous


def _merge(known: list[Drop], new: list[Drop]) -> None:
    """A drop that has found its cause replaces its earlier self."""
    for drop in new:
        known[:] = [other for other in known if (other.place, other.began_at) != (drop.place, drop.began_at)] + [drop]
