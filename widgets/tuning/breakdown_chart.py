"""Where the time of a token goes, by operation."""

import pyqtgraph as pg

from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import StepCost
from rigtune.widgets import colours
from rigtune.widgets.charts.chart import Chart

_LABEL_ROOM = 1.6  # times the longest bar


class BreakdownChart(Chart):
    def __init__(self) -> None:
        super().__init__(height_pixels=340)
        self.plots = {
            "decode": (self.add_plot(0, 0, "Decode token"), colours.DECODE),
            "prompt": (self.add_plot(0, 1, "Prompt token"), colours.PROMPT),
        }
        self.addLabel("Milliseconds, beside the bytes read. Grey: waiting at barriers.", 1, 0, colspan=2)

    def show_costs(self, breakdown: dict[str, list[StepCost]]) -> None:
        names = list(dict.fromkeys(cost.name for costs in breakdown.values() for cost in costs))
        for phase, (plot, colour) in self.plots.items():
            costs = breakdown.get(phase, [])
            rows = [names.index(cost.name) for cost in costs]
            busy_ms = [1e3 * cost.busy_seconds for cost in costs]
            total_ms = [1e3 * (cost.busy_seconds + cost.waiting_seconds) for cost in costs]
            plot.clear()
            plot.invertY()
            plot.getAxis("left").setTicks([list(enumerate(names)) if phase == "decode" else []])
            plot.getAxis("left").setStyle(tickLength=0, hideOverlappingLabels=False, textFillLimits=[(0, 2)])
            plot.setRange(xRange=(0, _LABEL_ROOM * max(total_ms, default=1)), yRange=(-0.7, len(names)), padding=0)
            if not costs:
                continue
            for widths, brush in ((total_ms, colours.NEUTRAL), (busy_ms, colour)):
                plot.addItem(pg.BarGraphItem(x0=0, width=widths, y=rows, height=0.7, brush=brush, pen=(0, 0, 0, 0)))
            for cost, row, end_ms in zip(costs, rows, total_ms, strict=True):
                if cost.read_bytes:
                    text = pg.TextItem(format_bytes(cost.read_bytes), colours.NEUTRAL, anchor=(0, 0.5))
                    text.setPos(end_ms, row)
                    plot.addItem(text)
