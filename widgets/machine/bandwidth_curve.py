"""Plain-read bandwidth against the number of threads."""

from rigtune.engine.telemetry.readings import CurvePoint
from rigtune.widgets import colours
from rigtune.widgets.charts.chart import Chart, draw_runs, whole_number_ticks


class BandwidthCurve(Chart):
    def __init__(self) -> None:
        super().__init__(height_pixels=150)
        self._plot = self.add_plot(0, 0, "Measured GB/s by threads")

    def show_points(self, points: list[CurvePoint]) -> None:
        rates = {point.threads: [point.bytes_per_second / 1e9] for point in points}
        self._plot.clear()
        draw_runs(self._plot, rates, colours.DECODE, pen=colours.DECODE)
        whole_number_ticks(self._plot, [n for n in rates if n == 1 or n > max(rates) // 10])
        self._plot.setYRange(0, 1.15 * max(map(max, rates.values()), default=1), padding=0)
