"""Each trial's speeds, against the band of the baseline's runs."""

import pyqtgraph as pg

from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.stages import HELD_OUT_STAGES
from rigtune.widgets import colours
from rigtune.widgets.charts.chart import Chart, draw_runs, whole_number_ticks

_FEWEST_SLOTS = 8
_AXIS_LABEL = "Trial. Grey band: the baseline's runs. Diamonds: confirmation, hollow for the baseline."


class TrialPlot(Chart):
    def __init__(self) -> None:
        super().__init__(height_pixels=300)
        self._plots = {
            "decode_runs": (self.add_plot(0, 0, "Decode, measured tokens/s"), colours.DECODE),
            "prompt_runs": (self.add_plot(1, 0, "Prompt, measured tokens/s"), colours.PROMPT),
        }
        self._plots["prompt_runs"][0].setLabel("bottom", _AXIS_LABEL)

    def show_trials(self, trials: list[Trial]) -> None:
        slots = max(_FEWEST_SLOTS, len(trials))
        for phase, (plot, colour) in self._plots.items():
            plot.clear()
            plot.getAxis("left").setWidth(50)
            plot.getAxis("left").setStyle(showValues=bool(trials))
            plot.setXRange(0.5, slots + 0.5, padding=0)
            whole_number_ticks(plot, list(range(1, slots + 1)), most=32)
            searched, confirmed_baseline, confirmed = {}, {}, {}
            for number, trial in enumerate(trials, 1):
                if not (runs := getattr(trial, phase)):
                    continue  # a failure has no speed, which is not a speed of zero
                if trial.stage not in HELD_OUT_STAGES:
                    searched[number] = runs
                elif trial.settings == trials[0].settings:
                    confirmed_baseline[number] = runs
                else:
                    confirmed[number] = runs
            if 1 in searched:
                band = (min(searched[1]), max(searched[1]))
                shade = pg.mkColor(colours.NEUTRAL + "40")
                plot.addItem(pg.LinearRegionItem(band, "horizontal", brush=shade, pen=shade, movable=False))
            draw_runs(plot, searched, colour)
            draw_runs(plot, confirmed_baseline, colours.CONFIRMATION, symbol="d", symbolSize=11, symbolBrush=None)
            draw_runs(plot, confirmed, colours.CONFIRMATION, symbol="d", symbolSize=11)
