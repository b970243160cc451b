"""Measures how fast pinned threads read memory: from each node to each node, all together, and by their number."""

import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.kernels.codegen.records import LINE_BYTES
from rigtune.engine.machine.arrangement import PinnedThread, arrange
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.memory import pages
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.memory.regions import Region
from rigtune.engine.runtime.pinning import pinned, run_pinned
from rigtune.engine.telemetry.bandwidth.probe import CHASE, READ, Probe
from rigtune.engine.telemetry.readings import Bandwidth, Cell, CurvePoint
from rigtune.engine.telemetry.records import Ceiling, Records, timestamp
from rigtune.engine.telemetry.sources.cpus import OtherWork

_STREAM_COUNTS = (0, 1, 2, 4, 8)  # which is fastest depends on the CPU
_ROUNDS = 7
_CHASED_LINES = 100_000
_STAGE = "Measuring bandwidth"


def measure_bandwidth(topology: Topology, settings: Settings, report: Report) -> Bandwidth:
    probe = Probe(topology, settings, report)
    readers = probe.readers
    by_node = grouped(readers, lambda thread: thread.node)
    pairs = [(of_one_node, node) for of_one_node in by_node for node in topology.allowed_memory_nodes]
    doublings = {2**power for power in range(len(readers).bit_length())}
    fewer_threads = sorted((doublings | {len(readers) * 3 // 4}) - {0, len(readers)})
    step_count = 1 + len(pairs) + len(fewer_threads)
    steps = iter(range(step_count))
    other_cpus = []  # during each step

    def rate(readers: list[PinnedThread], memory_node: int | None = None) -> float:
        report(Progress(_STAGE, next(steps), step_count))
        bytes_per_second, others = _rate_beside_others(readers, probe.buffers(readers, memory_node))
        other_cpus.append(others)
        return bytes_per_second

    def cell(readers: list[PinnedThread], node: int) -> Cell:
        try:
            if node not in probe.arrangement.node_cpus:  # no thread can place these pages by touching them
                trial = Region(1, huge_pages=False)
                pages.set_policy(trial.address, trial.size_bytes, pages.on_nodes((node,)))
            bytes_per_second = total if len(pairs) == 1 else rate(readers, node)
            latency_ns = _latency_ns(readers[0].cpu, probe.buffers(readers[:1], node)[0])
            return Cell(readers[0].node, node, bytes_per_second, latency_ns=latency_ns)
        except (OSError, RigtuneError) as error:
            return Cell(readers[0].node, node, None, f"unavailable: {error}")

    total = rate(readers)
    matrix = [cell(readers, node) for readers, node in pairs]
    curve = []
    for threads in fewer_threads:
        arranged = arrange(topology, replace(settings, threads=threads))
        curve.append(CurvePoint(threads, rate(list(arranged.decode))))
    curve.append(CurvePoint(len(readers), total))
    return _announced(Bandwidth(matrix, total, len(readers), curve, timestamp(), max(other_cpus)), report)


def known_or_measured_total(topology: Topology, report: Report) -> float | None:
    """The ceiling in bytes per second. Unless an idle machine's is remembered, it is measured and remembered."""
    records = Records(topology, report)
    known = records.bandwidth()
    if not known or known.is_disturbed:
        try:
            measured = _measure_total(topology, report)
        except RigtuneError as error:
            report(Notice(f"The bandwidth ceiling cannot be measured. {error}", "note"))
        else:
            records.add(Ceiling(measured))
            known = records.bandwidth() or measured
    return known.ceiling_bytes_per_second if known else None


def _measure_total(topology: Topology, report: Report) -> Bandwidth:
    """With each node's own ceiling. The rest of the matrix and the curve would take minutes on many nodes."""
    probe = Probe(topology, Settings(), report)
    by_node = grouped(probe.readers, lambda thread: thread.memory_node)
    groups = [probe.readers, *by_node] if len(by_node) > 1 else [probe.readers]
    rates: list[float] = []
    other_cpus = 0.0
    for readers in groups:
        report(Progress(_STAGE, len(rates), len(groups)))
        bytes_per_second, others = _rate_beside_others(readers, probe.buffers(readers))
        rates.append(bytes_per_second)
        other_cpus = max(other_cpus, others)
    report(Progress(_STAGE, len(groups), len(groups)))
    total, *node_rates = rates
    nodes = [readers[0].memory_node for readers in by_node]
    matrix = [Cell(node, node, rate) for node, rate in zip(nodes, node_rates, strict=False)]
    threads = len(probe.readers)
    return _announced(Bandwidth(matrix, total, threads, [CurvePoint(threads, total)], timestamp(), other_cpus), report)


def _announced(measured: Bandwidth, report: Report) -> Bandwidth:
    if measured.is_disturbed:
        report(Notice(measured.describe_disturbance()))
    return measured


def _rate_beside_others(readers: list[PinnedThread], regions: list[Region]) -> tuple[float, float]:
    """Return the bytes per second, and how many CPUs other processes kept busy meanwhile."""
    others = OtherWork(LIVE_ROOT)
    bytes_per_second, _ = best_rate(readers, regions)
    return bytes_per_second, others.busy_cpus()


def best_rate(readers: list[PinnedThread], regions: list[Region]) -> tuple[float, int]:
    """Return the bytes per second of the best number of streams, and that number."""
    seconds = time_passes(readers, regions, _STREAM_COUNTS * _ROUNDS)
    kinds = len(_STREAM_COUNTS)
    medians = {streams: statistics.median(seconds[kind::kinds]) for kind, streams in enumerate(_STREAM_COUNTS)}
    best_streams = min(medians, key=lambda streams: medians[streams])
    return sum(region.size_bytes for region in regions) / medians[best_streams], best_streams


def time_passes(readers: list[PinnedThread], regions: list[Region], passes: Sequence[int]) -> list[float]:
    """Have each thread read its region, in so many streams for each pass. Returns the seconds that each pass took."""
    together = threading.Barrier(len(readers))
    spans: list[list[tuple[float, float]]] = [[] for _ in passes]  # of each pass: every thread's start and end

    def read(region: Region) -> None:
        region.bytes.fill(1)  # pages that were never written all map to one
        for streams, times in zip(passes, spans, strict=True):
            together.wait()
            started = time.perf_counter()
            READ(region.address, region.size_bytes, streams)
            times.append((started, time.perf_counter()))

    work = [(thread.cpu, partial(read, region)) for thread, region in zip(readers, regions, strict=True)]
    run_pinned(work, cancel=together.abort)
    return [max(end for _, end in times) - min(start for start, _ in times) for times in spans]


def _latency_ns(cpu: int, region: Region) -> float:
    """Time loads that each need the one before, along a random path through the whole buffer."""
    lines = region.bytes.view(np.int64).reshape(-1, LINE_BYTES // 8)
    # The first line is left out, since a plain read stores its total there.
    path = 1 + np.random.default_rng(0).choice(len(lines) - 1, _ROUNDS * _CHASED_LINES + 1, replace=False)
    addresses = region.address + path * LINE_BYTES
    seconds = []
    with pinned(cpu):
        region.bytes.fill(1)
        lines[path[:-1], 0] = addresses[1:]
        READ(region.address, region.size_bytes, 1)  # pushes the path out of the caches
        for start in addresses[:-1:_CHASED_LINES]:
            started = time.perf_counter()
            CHASE(int(start), _CHASED_LINES)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds) / _CHASED_LINES * 1e9
