"""The Live page's panels, stacked on one time axis with a shared cursor."""

from collections import deque

import numpy as np
from PySide6.QtWidgets import QVBoxLayout, QWidget

from rigtune.engine.base.events import ExpertRates
from rigtune.engine.telemetry.monitor.interpretation import Limits, describe_gpu
from rigtune.engine.telemetry.monitor.series import PANELS, Series, Tallies, format_value
from rigtune.engine.telemetry.monitor.timeline import Timeline
from rigtune.engine.telemetry.readings import MachineSample
from rigtune.widgets import colours
from rigtune.widgets.machine.live_panel import Line, LivePanel

# The panels, and the unit of the series that each draws. The table of all figures has the rest.
_UNITS = {
    "decode": "tokens/s",
    "prompt": "tokens/s",
    "experts": "%",
    "bandwidth": "GB/s",
    "dimms": "°C",
    "cache_hit_rate": "%",
    "gpus": "%",
    "clocks": "GHz",
}
_MOST_POINTS = 800
_MOST_MARKS = 200
_FEWEST_TO_FILL = 2  # one chart alone is not stretched over the whole page


class LiveCharts(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.panels = {
            name: LivePanel(PANELS.get(name, name.capitalize()), from_zero=name != "dimms") for name in _UNITS
        }
        self.changed_at, self.dropped_at = deque[float](maxlen=_MOST_MARKS), deque[float](maxlen=_MOST_MARKS)
        self._drawn: dict[str, tuple[str, dict[Series, str]]] = {}  # each panel's title, and its series' colours
        self._timeline, self._end = Timeline(1), 0.0
        self._cursor_age: float | None = None
        self._scene: object = None
        self._column = column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        for panel in self.panels.values():
            column.addWidget(panel)
            panel.pointed.connect(self._point)
        column.addStretch()

    def draw(self, sample: MachineSample, timeline: Timeline, tallies: Tallies, limits: Limits, seconds: float) -> None:
        self._timeline, self._end = timeline, sample.time
        # Over a long range, a second moves the lines by less than a pixel.
        scene = (seconds, limits, sample.unavailable, len(tallies), sample.time // max(seconds / _MOST_POINTS, 0.1))
        if scene != self._scene:
            self._scene = scene
            self._draw_lines(sample, timeline, tallies, limits, seconds)
        self._point(self._cursor_age)

    def _draw_lines(
        self, sample: MachineSample, timeline: Timeline, tallies: Tallies, limits: Limits, seconds: float
    ) -> None:
        marks = [
            [at - sample.time for at in times if at > sample.time - seconds]
            for times in (self.changed_at, self.dropped_at)
        ]
        for name, panel in self.panels.items():
            lines, drawn, kinds = [], dict[Series, str](), set()
            for index, (series, tally) in enumerate(pair for pair in tallies.items() if _panel_of(pair[0]) == name):
                ages, values = timeline.curve(series, sample.time, seconds, _MOST_POINTS)
                if not np.isnan(values).all():
                    drawn[series] = _colour(series, index, limits)
                    lines.append(Line(_name(series), drawn[series], ages, values))
                    kinds.add(tally.source.partition(":")[0])
            problem = sample.unavailable.get("tokens" if name == "decode" else name)
            notes = [
                *(map(describe_gpu, sample.gpus) if name == "gpus" else ()),
                *([problem.for_window()] if problem else ()),
            ]
            notes += [_describe_cache(sample.experts)] if name == "experts" and sample.experts else []
            panel.show_lines(lines, _levels(name, drawn, limits), "\n".join(notes))
            panel.show_marks(*marks)
            title = f"{panel.title}, {_UNITS[name]} ({min(kinds)})" if lines else f"{panel.title}: unavailable"
            self._drawn[name] = (title, drawn)
        charted = [panel for panel in self.panels.values() if panel.curves]
        for panel in self.panels.values():
            self._column.setStretchFactor(panel, panel in charted)
        self._column.setStretch(len(self.panels), len(charted) < _FEWEST_TO_FILL)
        for panel in charted:
            panel.show_time_axis(seconds, labelled=panel is charted[-1])

    def _point(self, age: float | None) -> None:
        self._cursor_age, values = age, self._timeline.values_at(self._end + (age or 0))
        for name, (title, drawn) in self._drawn.items():
            order = sorted(drawn, key=lambda series: -values.get(series, 0)) if name == "dimms" else list(drawn)
            entries = [(drawn[series], _name(series), format_value(values.get(series))) for series in order]
            self.panels[name].show_legend(title, entries)
            self.panels[name].show_cursor(age)


def _describe_cache(rates: ExpertRates) -> str:
    traffic = "" if rates.pcie_bytes_per_second is None else f", {rates.pcie_bytes_per_second / 1e9:.2f} GB/s over PCIe"
    source = rates.source.partition(": ")[2]
    return f"{source[0].upper()}{source[1:]}: {rates.uploads_per_token:.1f} uploads a token{traffic}."


def _panel_of(series: Series) -> str | None:
    panel = {"tokens": series.name, "links": "bandwidth"}.get(series.panel, series.panel)
    return panel if _UNITS.get(panel) == series.unit else None


def _name(series: Series) -> str:
    return f"{series.name} link" if series.panel == "links" else series.name


def _colour(series: Series, index: int, limits: Limits) -> str:
    if series.panel == "links":
        return colours.NEUTRAL
    if series.panel == "tokens":
        return colours.PROMPT if series.name == "prompt" else colours.DECODE
    scope, _, number = series.place.partition(" ")
    # A socket takes the colour of its first node.
    places = [str(node if scope == "node" else socket) for node, socket in limits.node_sockets.items()]
    return colours.nth(places.index(number) if number in places else index)


def _levels(panel: str, drawn: dict[Series, str], limits: Limits) -> list[tuple[str, float, str]]:
    if panel == "dimms" and limits.throttle_celsius:
        return [(f"throttle point, {limits.throttle_celsius:.0f} °C", limits.throttle_celsius, colours.ALARM)]
    known = [series for series in drawn if series.panel == "bandwidth" and series.place in limits.ceilings]
    name = "ceiling, measured on a busy machine" if limits.disturbed else "ceiling"
    return [(name, limits.ceilings[series.place] / 1e9, drawn[series]) for series in known]
