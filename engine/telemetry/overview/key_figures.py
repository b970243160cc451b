"""The few figures above the map. What a machine lacks gives way to what it has."""

from collections.abc import Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.telemetry.monitor.series import Series, clock, format_value
from rigtune.engine.telemetry.overview.modules import short_name
from rigtune.engine.telemetry.overview.scene import Flow, Scene
from rigtune.engine.telemetry.overview.subjects import Subject, subject
from rigtune.engine.telemetry.readings import is_estimate

_COUNT = 4
_HISTORY_SECONDS = 120
_KEPT_SECONDS = 600  # for which the speed of the last answer stays in view


class KeyFigure(NamedTuple):
    caption: str
    value: str  # empty if it is unavailable
    unit: str
    source: str  # or why it is unavailable
    history: Subject | None = None
    step: str = ""  # that would give it a value
    history_seconds: float = _HISTORY_SECONDS


def key_figures(scene: Scene) -> list[KeyFigure]:
    figures = list(islice(_live(scene) if scene.sample.cores else _fixed(scene), _COUNT))
    work = scene.sample.gpu_work
    if work and work.gpu_busy_share is not None:
        waiting = "" if work.gpu_wait_share is None else f", CPU waits {work.gpu_wait_share:.0%}"
        history = subject(scene, "", "%", "gpu_work")
        figures.append(KeyFigure(f"GPU busy{waiting}", f"{100 * work.gpu_busy_share:.0f}", "%", work.source, history))
    return figures


def _live(scene: Scene) -> Iterator[KeyFigure]:
    sample = scene.sample
    decode = _speed(scene, "decode")
    problem = sample.unavailable.get("tokens")
    yield decode or KeyFigure("Decode", "", "", problem.for_window() if problem else "", step="test-prompt")
    if prompt := _speed(scene, "prompt"):
        yield prompt
    yield _bandwidth(scene)
    hit_rate = Series("experts", "hit rate", "%")
    if hits := scene.timeline.latest_above_zero(hit_rate, sample.time, _KEPT_SECONDS):
        history = subject(scene, "", "%", "experts")
        _, rate = hits
        sign = "≈ " if is_estimate(rate.source) else ""
        yield KeyFigure("Expert cache hits", f"{sign}{rate.value:.0f}", "%", rate.source, history)
    if hottest := sample.hottest_dimm():
        history = subject(scene, "", "°C", "dimms", keep=lambda series: series.name == hottest.label)
        unit = f"°C, {short_name(hottest.label)}"
        yield KeyFigure("Hottest DIMM", f"{hottest.celsius:.0f}", unit, hottest.source, history)
    if loads := [core.load for core in sample.cores if core.load is not None]:
        yield KeyFigure(
            "CPU load", f"{100 * fmean(loads):.0f}", "%", "measured: kernel", subject(scene, "", "%", "load")
        )
    if sample.free_bytes:
        free = format_value(sum(sample.free_bytes.values()) / 2**30)
        yield KeyFigure("Free memory", free, "GiB", "measured: kernel", subject(scene, "", "GiB", "free"))
    yield from _fixed(scene)


def _speed(scene: Scene, name: str) -> KeyFigure | None:
    series = Series("tokens", name, "tokens/s")
    latest = scene.timeline.latest_above_zero(series, scene.sample.time, _KEPT_SECONDS)
    if not latest:
        return None
    age_seconds, figure = latest
    caption = f"{name.capitalize()}, {clock(age_seconds)} ago" if age_seconds else name.capitalize()
    history = Subject("", "tokens/s", [series])
    return KeyFigure(
        caption, format_value(figure.value), "tokens/s", figure.source, history, "", age_seconds + _HISTORY_SECONDS
    )


def _bandwidth(scene: Scene) -> KeyFigure:
    traffic = scene.sample.bandwidth
    ceiling = scene.limits.total_bytes_per_second
    if traffic:
        total = Flow(scene.sample.total_bytes_per_second, ceiling, traffic[0].is_estimated)
        unit = f"of {ceiling / 1e9:.0f} GB/s" if ceiling else "GB/s"
        history = subject(scene, "", "GB/s", "bandwidth")
        return KeyFigure("Memory bandwidth", total.text, unit, traffic[0].source, history)
    if ceiling:
        unit = "GB/s or more" if scene.limits.disturbed else "GB/s"
        return KeyFigure("Memory ceiling", f"{ceiling / 1e9:.1f}", unit, "measured: rigtune bandwidth")
    return KeyFigure("Memory ceiling", "", "", "It has not been measured.", step="measure")


def _fixed(scene: Scene) -> Iterator[KeyFigure]:
    topology = scene.topology
    source = "measured: kernel"
    yield KeyFigure("Cores", str(len(topology.cores)), f"with {counted(topology.cpu_count, 'thread')}", source)
    yield KeyFigure("NUMA nodes", str(len(topology.host_nodes)), f"on {counted(len(scene.sockets), 'socket')}", source)
    sizes = {
        "Memory": sum(node.memory_bytes or 0 for node in topology.host_nodes),
        "L3 cache": sum(domain.size_bytes or 0 for domain in topology.l3_domains),
    }
    for caption, size_bytes in sizes.items():
        value, _, unit = format_bytes(size_bytes).partition(" ")
        yield KeyFigure(caption, value, unit, source) if size_bytes else KeyFigure(caption, "", "", "It is not listed.")
