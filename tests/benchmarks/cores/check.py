"""Compares the simulation with the real engine, on this machine's own cores."""

import statistics
from dataclasses import replace

import numpy as np

from benchmarks.against_peers import spread
from benchmarks.cores.headers import header_of
from benchmarks.cores.hollow import distinct_layers, hollow_runner
from benchmarks.cores.simulation import simulate
from benchmarks.cores.tracing import Team, flush, trace
from rigtune import Settings
from rigtune.engine.base.events import ignore
from rigtune.engine.kernels.codegen.addresses import ints_at, viewer
from rigtune.engine.kernels.codegen.records import Address
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.threads.barrier import now_ns
from rigtune.engine.kernels.threads.reading_ahead import MOST_AHEAD_BYTES, read_ahead
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.telemetry.bandwidth.measurement import best_rate
from rigtune.engine.telemetry.bandwidth.probe import Probe
from rigtune.engine.telemetry.sources.cpus import OtherWork

_ROUNDS = 5
_TOKENS = 32
_WORDS_PER_LINE = 8
_worker_at = viewer(Worker)


def time_a_read(worker_address: Address, tile: Address, ahead_bytes: int, out: Address) -> None:
    """Read ahead so far, and then read a word of every line. It gives the time of the latter, and the words' sum."""
    read_ahead(_worker_at(worker_address), tile, ahead_bytes, 0)
    started_ns = now_ns()
    total = 0
    for word in range(0, MOST_AHEAD_BYTES // 8, _WORDS_PER_LINE):
        total += ints_at(tile)[word]
    ints_at(out)[0] = now_ns() - started_ns
    ints_at(out)[1] = total


def check_reading_ahead():
    """The simulation takes it that what was read ahead is then in the cache."""
    tile = np.ones(MOST_AHEAD_BYTES, np.uint8)
    closed_barrier = np.zeros(1, np.int64)
    out = np.zeros(2, np.int64)

    def read_us(ahead_bytes):
        worker = np.zeros(1, Worker.dtype)
        worker["all_arrived"] = closed_barrier.ctypes.data
        Kernel(flush)(tile.ctypes.data, tile.nbytes)
        Kernel(time_a_read)(worker.ctypes.data, tile.ctypes.data, ahead_bytes, out.ctypes.data)
        return out[0] / 1000

    cold_us, ahead_us = np.median([(read_us(0), read_us(tile.nbytes)) for _ in range(100)], axis=0)
    print(f"{tile.nbytes // 1024} KiB take {cold_us:.1f} us from memory, and {ahead_us:.1f} us after reading ahead.")


def check(path, thread_counts, placement, depth, machine):
    """Bandwidths are measured in each round, beside the engine. Only the machine's latencies remain assumed."""
    topology = read_topology()
    header = header_of(path)
    plan, layer_counts = distinct_layers(header)
    print(f"{path.name} at depth {depth}, {placement}. Times are ms a token.")
    for threads in thread_counts:
        settings = Settings(threads=threads, placement=placement, context=depth + _TOKENS)
        real_ms = []
        simulated_ms = []
        others = OtherWork(LIVE_ROOT)
        with Runner(open_model(path), settings) as runner:
            bench = Bench(runner, Workload(0, _TOKENS, depth), ignore, copies_depth=True)
            for _ in range(_ROUNDS):
                here = _with_measured_bandwidth(machine, topology, settings)
                real_ms.append(1000 / statistics.median(bench.measure(3).decode_runs))
                with hollow_runner(header, plan, topology, threads, placement, depth) as hollow:
                    simulated_ms.append(simulate(trace(hollow, layer_counts, depth), Team(hollow), here).ns / 1e6)
        ratios = [simulated / real for simulated, real in zip(simulated_ms, real_ms, strict=True)]
        print(
            f"{threads:3} threads: measured {spread(real_ms, '.2f')}, simulated {spread(simulated_ms, '.2f')}, "
            f"simulated over measured {spread(ratios, '.2f')}. Other work kept {others.busy_cpus():.1f} CPUs busy.",
            flush=True,
        )


def _with_measured_bandwidth(machine, topology, settings):
    probe = Probe(topology, settings, ignore)
    first = probe.readers[0]
    sockets = {core.node: core.package for core in topology.cores}

    def gbps(is_reading):
        readers = list(filter(is_reading, probe.readers))
        return best_rate(readers, probe.buffers(readers))[0] / 1e9

    return replace(
        machine,
        core_gbps=gbps(lambda thread: thread is first),
        l3_gbps=gbps(lambda thread: thread.l3 == first.l3),
        socket_gbps=gbps(lambda thread: sockets[thread.node] == sockets[first.node]),
        slowdown=1,
    )
