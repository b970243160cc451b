"""Which series go on one chart."""

from collections.abc import Callable
from typing import NamedTuple

from rigtune.engine.base.events import ExpertRates
from rigtune.engine.telemetry.monitor.series import Series
from rigtune.engine.telemetry.overview.scene import Scene


class Level(NamedTuple):
    """A horizontal line. One without a place is a warning."""

    name: str
    value: float
    place: str = ""


class Subject(NamedTuple):
    title: str
    unit: str
    series: list[Series]
    levels: tuple[Level, ...] = ()
    note: str = ""  # why it is unavailable, or more about it
    top: float | None = None  # of its axis, if that is fixed

    @property
    def starts_at_zero(self) -> bool:
        return self.unit != "°C"


def subject(scene: Scene, title: str, unit: str, *panels: str, keep: Callable[[Series], bool] = bool) -> Subject:
    """The series of these panels that have this unit, with their ceilings or the throttle point."""
    series = [each for each in scene.timeline.series if each.panel in panels and each.unit == unit and keep(each)]
    limits = scene.limits
    name = "ceiling, measured on a busy machine" if limits.disturbed else "ceiling"
    capped = [each.place for each in series if each.panel == "bandwidth" and each.place in limits.ceilings]
    levels = [Level(name, limits.ceilings[place] / 1e9, place) for place in capped]
    if "dimms" in panels and limits.throttle_celsius:
        levels.append(Level(f"throttle point, {limits.throttle_celsius:.0f} °C", limits.throttle_celsius))
    problem = scene.sample.unavailable.get(panels[0])
    return Subject(title, unit, series, tuple(levels), problem.for_window() if problem else "")


def all_subjects(scene: Scene) -> list[Subject]:
    """Those of the Charts view. The table has the remaining figures."""
    experts = subject(scene, "Expert cache", "%", "experts")
    if scene.sample.experts:
        experts = experts._replace(note=describe_cache(scene.sample.experts))
    return [
        subject(scene, "Decode", "tokens/s", "tokens", keep=lambda series: series.name == "decode"),
        subject(scene, "Prompt", "tokens/s", "tokens", keep=lambda series: series.name == "prompt")._replace(note=""),
        subject(scene, "Memory bandwidth", "GB/s", "bandwidth", "links"),
        subject(scene, "DIMMs", "°C", "dimms"),
        experts,
        subject(scene, "GPUs", "%", "gpus", "gpu_work"),
        subject(scene, "PCIe", "GB/s", "gpus", "gpu_work")._replace(note=""),
        subject(scene, "CPU load", "%", "load"),
        subject(scene, "CPU clock", "GHz", "clocks"),
        subject(scene, "Last-level cache", "%", "cache_hit_rate"),
    ]


def describe_cache(rates: ExpertRates) -> str:
    traffic = "" if rates.pcie_bytes_per_second is None else f", {rates.pcie_bytes_per_second / 1e9:.2f} GB/s over PCIe"
    source = rates.source.partition(": ")[2] or rates.source
    return f"{source[:1].upper()}{source[1:]}: {rates.uploads_per_token:.1f} uploads a token{traffic}."
