"""Measures how fast pinned threads read memory: from each node to each node, and all together."""

import statistics
import threading
import time
from functools import partial

from rigtune.engine.errors import RigtuneError
from rigtune.engine.events import Progress, Report
from rigtune.engine.kernels.library import Kernel, prepare
from rigtune.engine.kernels.plain_read import plain_read
from rigtune.engine.machine import pages
from rigtune.engine.machine.arrangement import Seat, arrange
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.free_memory import read_free_memory
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.pinning import run_pinned
from rigtune.engine.runtime.regions import HUGE_PAGE_BYTES, Allocator, Region
from rigtune.engine.settings import Settings
from rigtune.engine.telemetry.readings import Bandwidth, Cell
from rigtune.engine.units import format_bytes, round_up

_READ = Kernel(plain_read)
_STREAM_COUNTS = (0, 1, 2, 4, 8)  # which is fastest depends on the CPU
_ROUNDS = 7
_CACHE_MULTIPLE = 8
_MIN_TOTAL_BYTES = 512 * 2**20


def measure_bandwidth(topology: Topology, settings: Settings, report: Report) -> Bandwidth:
    arrangement = arrange(topology, settings)
    for notice in arrangement.notices:
        report(notice)
    prepare([_READ], report)
    allocator, seats = Allocator(arrangement, report), arrangement.decode

    def measure(readers: list[Seat], memory_node: int | None) -> float:
        cache_bytes = sum(topology.l3_domains[l3].size_bytes or 0 for l3 in {s.l3 for s in readers} if l3 is not None)
        total_bytes = max(_MIN_TOTAL_BYTES, _CACHE_MULTIPLE * cache_bytes)
        each_bytes = round_up(total_bytes // len(readers), HUGE_PAGE_BYTES)
        nodes = [seat.memory_node if memory_node is None else memory_node for seat in readers]
        _check_room(nodes, each_bytes)
        return _best_rate(readers, [allocator.on_node(each_bytes, node) for node in nodes])

    cells, total = list[Cell](), measure(list(seats), None)
    crews, memory_nodes = grouped(seats, lambda seat: seat.node), topology.allowed_memory_nodes
    if len(crews) == len(memory_nodes) == 1:
        return Bandwidth([Cell(seats[0].node, memory_nodes[0], total)], total, len(seats))
    for crew in crews:
        for node in memory_nodes:
            report(Progress("Measuring bandwidth", len(cells), len(crews) * len(memory_nodes)))
            try:
                if node not in arrangement.node_cpus:  # no thread can place these pages by touching them
                    probe = Region(1, huge_pages=False)
                    pages.set_policy(probe.address, probe.size_bytes, pages.on_nodes((node,)))
                cells.append(Cell(crew[0].node, node, measure(crew, node)))
            except (OSError, RigtuneError) as error:
                cells.append(Cell(crew[0].node, node, None, f"unavailable: {error}"))
    return Bandwidth(cells, total, len(seats))


def _check_room(nodes: list[int], each_bytes: int) -> None:
    free = read_free_memory()
    needs = [(nodes.count(node) * each_bytes, free.node_bytes.get(node)) for node in set(nodes)]
    for needed_bytes, free_bytes in [*needs, (len(nodes) * each_bytes, free.total_bytes)]:
        if free_bytes is not None and needed_bytes > free_bytes:
            sizes = f"needs {format_bytes(needed_bytes)} and has {format_bytes(free_bytes)}"
            raise RigtuneError(f"Measuring bandwidth {sizes} free. Free some memory.")


def _best_rate(seats: list[Seat], regions: list[Region]) -> float:
    together = threading.Barrier(len(seats))
    passes = _STREAM_COUNTS * _ROUNDS
    spans: list[list[tuple[float, float]]] = [[] for _ in passes]

    def read(region: Region) -> None:
        region.bytes.fill(1)  # pages that were never written all map to one
        for streams, times in zip(passes, spans, strict=True):
            together.wait()
            started = time.perf_counter()
            _READ(region.address, region.size_bytes, streams)
            times.append((started, time.perf_counter()))

    run_pinned(
        [(s.cpu, partial(read, region)) for s, region in zip(seats, regions, strict=True)], cancel=together.abort
    )
    seconds = [max(end for _, end in times) - min(start for start, _ in times) for times in spans]
    best = min(statistics.median(seconds[kind :: len(_STREAM_COUNTS)]) for kind in range(len(_STREAM_COUNTS)))
    return sum(region.size_bytes for region in regions) / best
