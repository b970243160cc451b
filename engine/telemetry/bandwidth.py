"""Measures how fast pinned threads read memory: from each node to each node, all together, and by their number."""

import statistics
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np

from rigtune.engine.errors import RigtuneError
from rigtune.engine.events import Notice, Progress, Report
from rigtune.engine.kernels.simd import LINE_BYTES
from rigtune.engine.machine import pages
from rigtune.engine.machine.arrangement import Seat, arrange
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.pinning import pinned, run_pinned
from rigtune.engine.runtime.regions import Region
from rigtune.engine.settings import Settings
from rigtune.engine.telemetry.probe import CHASE, READ, Probe
from rigtune.engine.telemetry.readings import Bandwidth, Cell, CurvePoint
from rigtune.engine.telemetry.records import Records, timestamp

_STREAM_COUNTS = (0, 1, 2, 4, 8)  # which is fastest depends on the CPU
_ROUNDS = 7
_CHASED_LINES = 100_000


def measure_bandwidth(topology: Topology, settings: Settings, report: Report) -> Bandwidth:
    probe = Probe(topology, settings, report)
    seats, crews = probe.seats, grouped(probe.seats, lambda seat: seat.node)
    pairs = [(crew, node) for crew in crews for node in topology.allowed_memory_nodes]
    doublings = {2**power for power in range(len(seats).bit_length())}
    fewer = sorted((doublings | {len(seats) * 3 // 4}) - {0, len(seats)})
    steps = iter(range(count := 1 + len(pairs) + len(fewer)))

    def rate(readers: list[Seat], memory_node: int | None = None) -> float:
        report(Progress("Measuring bandwidth", next(steps), count))
        return best_rate(readers, probe.buffers(readers, memory_node))[0]

    def cell(crew: list[Seat], node: int) -> Cell:
        try:
            if node not in probe.arrangement.node_cpus:  # no thread can place these pages by touching them
                trial = Region(1, huge_pages=False)
                pages.set_policy(trial.address, trial.size_bytes, pages.on_nodes((node,)))
            bytes_per_second = total if len(pairs) == 1 else rate(crew, node)
            latency_ns = _latency_ns(crew[0].cpu, probe.buffers(crew[:1], node)[0])
            return Cell(crew[0].node, node, bytes_per_second, latency_ns=latency_ns)
        except (OSError, RigtuneError) as error:
            return Cell(crew[0].node, node, None, f"unavailable: {error}")

    total = rate(seats)
    matrix = [cell(crew, node) for crew, node in pairs]
    curve = [CurvePoint(n, rate(list(arrange(topology, replace(settings, threads=n)).decode))) for n in fewer]
    return Bandwidth(matrix, total, len(seats), [*curve, CurvePoint(len(seats), total)], timestamp())


def known_or_measured_total(topology: Topology, report: Report) -> float | None:
    if known := Records(topology, report).bandwidth():
        return known.total_bytes_per_second
    try:
        return measure_total(topology, report)
    except RigtuneError as error:
        report(Notice(f"The bandwidth ceiling is unavailable. {error}", "note"))
        return None


def measure_total(topology: Topology, report: Report) -> float:
    probe = Probe(topology, Settings(), report)
    report(Progress("Measuring bandwidth", 0, 1))
    total = best_rate(probe.seats, probe.buffers(probe.seats))[0]
    report(Progress("Measuring bandwidth", 1, 1))
    return total


def best_rate(seats: list[Seat], regions: list[Region]) -> tuple[float, int]:
    """Return the bytes per second of the best number of streams, and that number."""
    together = threading.Barrier(len(seats))
    passes = _STREAM_COUNTS * _ROUNDS
    spans: list[list[tuple[float, float]]] = [[] for _ in passes]

    def read(region: Region) -> None:
        region.bytes.fill(1)  # pages that were never written all map to one
        for streams, times in zip(passes, spans, strict=True):
            together.wait()
            started = time.perf_counter()
            READ(region.address, region.size_bytes, streams)
            times.append((started, time.perf_counter()))

    run_pinned(
        [(s.cpu, partial(read, region)) for s, region in zip(seats, regions, strict=True)], cancel=together.abort
    )
    seconds = [max(end for _, end in times) - min(start for start, _ in times) for times in spans]
    kinds = len(_STREAM_COUNTS)
    best, streams = min((statistics.median(seconds[kind::kinds]), n) for kind, n in enumerate(_STREAM_COUNTS))
    return sum(region.size_bytes for region in regions) / best, streams


def _latency_ns(cpu: int, region: Region) -> float:
    """Time loads that each need the one before, along a random path through the whole buffer."""
    lines = region.bytes.view(np.int64).reshape(-1, LINE_BYTES // 8)
    # The first line is left out, since a plain read stores its total there.
    path = 1 + np.random.default_rng(0).choice(len(lines) - 1, _ROUNDS * _CHASED_LINES + 1, replace=False)
    addresses, seconds = region.address + path * LINE_BYTES, []
    with pinned(cpu):
        region.bytes.fill(1)
        lines[path[:-1], 0] = addresses[1:]
        READ(region.address, region.size_bytes, 1)  # pushes the path out of the caches
        for start in addresses[:-1:_CHASED_LINES]:
            started = time.perf_counter()
            CHASE(int(start), _CHASED_LINES)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds) / _CHASED_LINES * 1e9
