"""A sample as a flat list of named figures, which the terminal, the CSV file and the window all show."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import fmean
from typing import NamedTuple, TextIO

from rigtune.engine.base.files import spreadsheet_text
from rigtune.engine.machine.cores import grouped
from rigtune.engine.telemetry.readings import GpuReading, MachineSample, ProcessReading, is_estimate

PANELS = {
    "tokens": "Tokens",
    "experts": "Expert cache",
    "bandwidth": "Memory bandwidth",
    "links": "Socket link",
    "dimms": "DIMMs",
    "cache_hit_rate": "Last-level cache",
    "gpus": "GPUs",
    "gpu_work": "Engine on GPUs",
    "load": "CPU load",
    "clocks": "CPU clock",
    "free": "Free memory",
    "process": "Process",
    "pages": "Pages",
    "cores": "Cores",
}
_KERNEL = "measured: kernel"


class Series(NamedTuple):
    panel: str
    name: str
    unit: str
    place: str = ""  # the node, socket or GPU that it belongs to


class Figure(NamedTuple):
    series: Series
    value: float
    source: str

    @property
    def text(self) -> str:
        return f"{'≈ ' if is_estimate(self.source) else ''}{format_value(self.value)}"


def figures_of(sample: MachineSample) -> list[Figure]:
    """What is unavailable is left out."""
    return [Figure(series, value, source) for series, value, source in _readings(sample) if value is not None]


def core_figures(sample: MachineSample) -> list[Figure]:
    figures = []
    for core in sample.cores:
        load = core_load_series(core.cpus, core.node)
        if core.load is not None:
            figures.append(Figure(load, 100 * core.load, _KERNEL))
        if core.hz is not None:
            clock_series = Series("cores", f"core of CPU {core.cpus[0]} clock", "GHz", load.place)
            figures.append(Figure(clock_series, core.hz / 1e9, _KERNEL))
    return figures


def core_load_series(cpus: tuple[int, ...], node: int | None) -> Series:
    return Series("cores", f"core of CPU {cpus[0]} load", "%", f"node {node}")


_Reading = tuple[Series, float | None, str]


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def _readings(sample: MachineSample) -> Iterator[_Reading]:
    if tokens := sample.tokens:
        yield Series("tokens", "decode", "tokens/s"), tokens.decode_tps, tokens.source
        yield Series("tokens", "prompt", "tokens/s"), tokens.prompt_tps, tokens.source
    if experts := sample.experts:
        yield Series("experts", "hit rate", "%"), 100 * experts.hit_rate, experts.source
        yield Series("experts", "uploads", "a token"), experts.uploads_per_token, experts.source
        yield Series("experts", "PCIe", "GB/s"), _times(experts.pcie_bytes_per_second, 1e-9), experts.source
    for panel, traffic in (("bandwidth", sample.bandwidth), ("links", sample.links)):
        for part in traffic:
            yield Series(panel, part.place, "GB/s", part.place), part.bytes_per_second / 1e9, part.source
    for socket, cycles in sample.throttled_cycles_per_second.items():
        yield Series("bandwidth", f"socket {socket} throttled", "Mcycles/s"), cycles / 1e6, "measured: IMC counters"
    for dimm in sorted(sample.dimms, key=lambda dimm: (dimm.socket is None, dimm.socket)):
        place = "" if dimm.socket is None else f"socket {dimm.socket}"
        yield Series("dimms", dimm.label, "°C", place), dimm.celsius, dimm.source
    yield Series("cache_hit_rate", "hit rate", "%"), _times(sample.cache_hit_rate, 100), "measured: counters"
    for gpu in sample.gpus:
        yield from _gpu_readings(gpu)
    if work := sample.gpu_work:
        yield Series("gpu_work", "GPU busy", "%"), _times(work.gpu_busy_share, 100), work.source
        yield Series("gpu_work", "CPU waiting", "%"), _times(work.gpu_wait_share, 100), work.source
        yield Series("gpu_work", "PCIe", "GB/s"), _times(work.pcie_bytes_per_s, 1e-9), work.source
    for cores in grouped(sample.cores, lambda core: core.node):
        place = f"node {cores[0].node}"
        loads = [core.load for core in cores if core.load is not None]
        clocks = [core.hz for core in cores if core.hz]
        yield Series("load", place, "%", place), 100 * fmean(loads) if loads else None, _KERNEL
        yield Series("clocks", place, "GHz", place), fmean(clocks) / 1e9 if clocks else None, _KERNEL
    for node, size_bytes in sample.free_bytes.items():
        yield Series("free", f"node {node}", "GiB", f"node {node}"), size_bytes / 2**30, _KERNEL
    for node, size_bytes in sample.weight_bytes.items():
        yield Series("pages", f"weights, node {node}", "GiB", f"node {node}"), size_bytes / 2**30, _KERNEL
    if sample.process:
        yield from _process_readings(sample.process)


def _gpu_readings(gpu: GpuReading) -> Iterator[_Reading]:
    for name, unit, value in (
        ("load", "%", _times(gpu.load, 100)),
        ("memory", "GiB", _times(gpu.memory_used_bytes, 2**-30)),
        ("power", "W", gpu.watts),
        ("temperature", "°C", gpu.celsius),
        ("PCIe in", "GB/s", _times(gpu.received_bytes_per_second, 1e-9)),
        ("PCIe out", "GB/s", _times(gpu.sent_bytes_per_second, 1e-9)),
    ):
        yield Series("gpus", f"GPU {gpu.index} {name}", unit, f"gpu {gpu.bus_id}"), value, gpu.source


def _process_readings(process: ProcessReading) -> Iterator[_Reading]:
    yield Series("process", "busy", "CPUs"), process.busy_cpus, _KERNEL
    yield Series("process", "disk reads", "MB/s"), _times(process.disk_bytes_per_second, 1e-6), _KERNEL
    for kind, by_node in (("own", process.own_bytes), ("model file", process.model_bytes)):
        for node, size_bytes in (by_node or {}).items():
            yield Series("pages", f"{kind}, node {node}", "GiB", f"node {node}"), size_bytes / 2**30, _KERNEL


@dataclass
class Tally:
    """The range of a series so far, in constant space."""

    source: str = ""
    latest: float | None = None
    least: float = float("inf")
    most: float = float("-inf")
    total: float = 0.0
    count: int = 0

    def cells(self) -> list[str]:
        """Now, minimum, maximum and average."""
        return [format_value(value) for value in (self.latest, self.least, self.most, self.total / self.count)]


class Tallies(dict[Series, Tally]):
    def add(self, figures: list[Figure]) -> None:
        for tally in self.values():
            tally.latest = None
        for series, value, source in figures:
            tally = self.setdefault(series, Tally())
            tally.source = source
            tally.latest = value
            tally.least = min(tally.least, value)
            tally.most = max(tally.most, value)
            tally.total += value
            tally.count += 1

    def of_panel(self, panel: str) -> list[tuple[Series, Tally]]:
        return [(series, tally) for series, tally in self.items() if series.panel == panel]


def format_value(value: float | None) -> str:
    if value is None:
        return "unavailable"
    if value >= 100:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


class CsvLog:
    """A row per figure, so that a source which starts late needs no new column."""

    def __init__(self, file: TextIO) -> None:
        self._writer = csv.writer(file)
        self._writer.writerow(("time", "panel", "name", "place", "value", "unit", "source"))

    def write(self, time: float, figures: Iterable[Figure]) -> None:
        stamp = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
        self._writer.writerows(
            (stamp, series.panel, spreadsheet_text(series.name), series.place, f"{value:.6g}", series.unit, source)
            for series, value, source in figures
        )
