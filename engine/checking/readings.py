"""Checks what the monitor reads against what is known by other means."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rigtune.engine.base.events import ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.checking.gpu_limits import Limits
from rigtune.engine.checking.verdicts import Check, rate
from rigtune.engine.cuda.cards import Card
from rigtune.engine.cuda.device import Device
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.pinning import pinned
from rigtune.engine.telemetry.bandwidth.probe import READ, Probe
from rigtune.engine.telemetry.monitor.sampling import Monitor
from rigtune.engine.telemetry.readings import GpuReading, MachineSample
from rigtune.engine.telemetry.sources.nvml import Nvml
from rigtune.engine.telemetry.sources.problem import SourceError

# Counters also see writes, prefetches that go unused, and other programs.
_LEAST_COUNTED_SHARE = 0.7
_MOST_COUNTED_SHARE = 1.5
_PLAUSIBLE_CELSIUS = (5, 125)
_TAKEN_BYTES = 64 * 2**20
_LANE_BYTES_PER_SECOND = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.877e9}  # by PCIe generation


def check_counters_and_sensors(topology: Topology, unlock: bool) -> Iterator[Check]:
    with Monitor(topology, unlock=unlock) as monitor, _reading(topology) as read_bytes:
        samples = monitor.samples()
        next(samples)  # by then the load is steady
        started = time.perf_counter()
        before_bytes = sum(read_bytes)
        *_, sample = islice(samples, 2)
        known = (sum(read_bytes) - before_bytes) / (time.perf_counter() - started)
    yield _check_counters(sample, known)
    yield _check_dimms(sample)


def check_identity(card: Card, limits: Limits | None) -> Check:
    """The monitor's library and the engine's must mean the same card."""
    title = f"GPU {card.index}: readings"
    nvml = Nvml()

    def read() -> GpuReading | None:
        return next((reading for reading in nvml.read() if reading.bus_id == card.bus_id), None)

    try:
        with Device(card) as device:
            before = read()
            device.allocate(_TAKEN_BYTES)
            after = read()
    except SourceError as error:
        return Check.of(title, "unavailable", error.reason)
    if not before or not after or after.uuid != card.uuid:
        return Check.of(title, "failed", f"NVML has no card at {card.bus_id} with the UUID that CUDA gives.")
    sentences = ["NVML and CUDA agree on its address and UUID."]
    if before.memory_used_bytes is not None and after.memory_used_bytes is not None:
        seen_bytes = after.memory_used_bytes - before.memory_used_bytes
        sentences.append(f"NVML saw {format_bytes(seen_bytes)} of {format_bytes(_TAKEN_BYTES)} being taken.")
    lane_rate = _LANE_BYTES_PER_SECOND.get(after.max_link_generation or 0)
    if limits and lane_rate and after.max_link_width:
        share = limits.link_bytes_per_second / (lane_rate * after.max_link_width)
        sentences.append(f"Its link carried {share:.0%} of PCIe {after.max_link_generation} x{after.max_link_width}.")
    return Check.of(title, "passed", " ".join(sentences))


@contextmanager
def _reading(topology: Topology) -> Iterator[list[int]]:
    """Keep every core reading memory, and yield the bytes that each has read so far."""
    probe = Probe(topology, Settings(), ignore)
    regions = probe.buffers(probe.readers)
    read_bytes = [0] * len(regions)
    stopped = threading.Event()

    def read(index: int) -> None:
        region = regions[index]
        with pinned(probe.readers[index].cpu):
            region.bytes.fill(1)
            while not stopped.is_set():
                READ(region.address, region.size_bytes, 1)
                read_bytes[index] += region.size_bytes

    threads = [threading.Thread(target=read, args=(index,), daemon=True) for index in range(len(regions))]
    for thread in threads:
        thread.start()
    try:
        yield read_bytes
    finally:
        stopped.set()
        for thread in threads:
            thread.join()


def _check_counters(sample: MachineSample, known_bytes_per_second: float) -> Check:
    title = "Memory counters"
    measured = [traffic for traffic in sample.bandwidth if not traffic.is_estimated]
    if not measured:
        return Check.of(title, "unavailable", str(sample.unavailable.get("bandwidth", "No counter can be read.")))
    seen = sum(traffic.bytes_per_second for traffic in measured)
    agrees = _LEAST_COUNTED_SHARE <= seen / known_bytes_per_second <= _MOST_COUNTED_SHARE
    evidence = f"They showed {rate(seen)} while threads read {rate(known_bytes_per_second)} ({measured[0].source})."
    return Check.of(title, agrees, evidence)


def _check_dimms(sample: MachineSample) -> Check:
    title = "DIMM sensors"
    degrees = [dimm.celsius for dimm in sample.dimms if dimm.celsius is not None]
    if not degrees:
        return Check.of(title, "unavailable", str(sample.unavailable.get("dimms", "No sensor gives a reading.")))
    coldest, hottest = _PLAUSIBLE_CELSIUS
    evidence = f"{counted(len(degrees), 'sensor')}, from {min(degrees):.0f} to {max(degrees):.0f} °C."
    return Check.of(title, coldest <= min(degrees) and max(degrees) <= hottest, evidence)
