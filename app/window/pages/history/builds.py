"""Speed by build, for one model, machine and workload at a time."""

from PySide6.QtWidgets import QComboBox

from rigtune.engine.tuning.findings import BuildPoint, BuildSeries
from rigtune.widgets.charts.canvas import format_speed
from rigtune.widgets.charts.line_chart import Level, LineChart, Plot, Point, Series
from rigtune.widgets.parts.badges import Mark
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import column, row
from rigtune.widgets.parts.text import label

_CHART_HEIGHT = 130


class BuildsCard(Card):
    def __init__(self) -> None:
        choice = QComboBox()
        super().__init__("Speed by build", "oldest first, with the last change at the right", choice, Mark())
        self.series: list[BuildSeries] = []
        self.choice = choice
        self.choice.setAccessibleName("Model and workload")
        self.choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.choice.setMinimumContentsLength(36)
        self.choice.currentIndexChanged.connect(self._draw)
        self.decode = LineChart("Decode speed by build", _CHART_HEIGHT)
        self.prompt = LineChart("Prompt speed by build", _CHART_HEIGHT)
        decode = column(label("Decode, tokens/s", "small", "muted"), self.decode)
        prompt = column(label("Prompt, tokens/s", "small", "muted"), self.prompt)
        self.body.addLayout(row((decode, 1), (prompt, 1), spacing=24))

    def show_series(self, series: list[BuildSeries]) -> None:
        comparable = [each for each in series if len(each.points) > 1]
        if comparable != self.series:
            self.choice.clear()
            self.series = comparable
            self.choice.addItems([_name_of(each) for each in comparable])

    def follow(self, run: int) -> None:
        for index, series in enumerate(self.series):
            if any(point.run == run for point in series.points):
                self.choice.setCurrentIndex(index)

    def _draw(self, index: int) -> None:
        if index >= 0:
            points = self.series[index].points
            self.decode.show_plot(_plot(points, [point.decode_tps for point in points]))
            self.prompt.show_plot(_plot(points, [point.prompt_tps for point in points]))


def _name_of(series: BuildSeries) -> str:
    work = series.workload
    tests = work.traffic.name if work.traffic else f"prompt {work.prompt_tokens}, depth {work.depth}"
    return f"{series.model}{' (synthetic)' if series.synthetic else ''}: {tests}"


def _plot(measured: list[BuildPoint], speeds: list[float]) -> Plot:
    points = []
    ticks: list[tuple[float, str]] = []
    for index, (each, speed) in enumerate(zip(measured, speeds, strict=True)):
        tip = f"{each.build}\n{format_speed(speed)} tokens/s, from a {each.source} on {each.measured_at[:10]}"
        points.append(Point(index, speed, tip=tip))
        if index == 0 or each.build != measured[index - 1].build:
            ticks.append((index, each.build.partition(" (")[0]))
    change = f"{speeds[-1] / speeds[-2] - 1:+.1%}"
    latest = Level(change, speeds[-1], format_speed(speeds[-1]), "accent", "none")
    return Plot([Series(points)], (-0.4, len(points) - 0.6), ticks, [latest])
