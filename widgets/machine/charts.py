"""The Charts view: every subject on one time axis, with a shared cursor."""

from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QWidget

from rigtune.engine.telemetry.monitor.interpretation import describe_process
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.subjects import Subject, all_subjects
from rigtune.widgets.charts.canvas import LINE_HEIGHT, Canvas, Painted
from rigtune.widgets.machine.history import HistoryChart
from rigtune.widgets.parts.layouts import column
from rigtune.widgets.parts.text import paragraph
from rigtune.widgets.theme import theme

_CAPTION_WIDTH = 228
_MOST_LEGEND_LINES = 4
_TALLEST_CHART = 260


class ChartStack(QWidget):
    def __init__(self, least_height: int) -> None:
        super().__init__()
        self.charts: list[HistoryChart] = []
        self._least_height = least_height
        self._column = column(spacing=theme.space.tight)
        self.setLayout(self._column)

    def show_subjects(self, scene: Scene, subjects: list[Subject], seconds: float) -> None:
        while len(self.charts) > len(subjects):
            chart = self.charts.pop()
            chart.hide()
            chart.deleteLater()
        while len(self.charts) < len(subjects):
            chart = HistoryChart(self._least_height)
            chart.setMaximumHeight(_TALLEST_CHART)
            chart.pointed.connect(self._point)
            self.charts.append(chart)
            self._column.addWidget(chart, 1)
        for chart, subject in zip(self.charts, subjects, strict=True):
            chart.has_time_axis = chart in (self.charts[0], self.charts[-1])  # the last may be scrolled out of sight
            legend_height = LINE_HEIGHT * (1 + min(len(subject.series), _MOST_LEGEND_LINES)) + 4
            axis_height = LINE_HEIGHT + 2 if chart.has_time_axis else 0
            chart.setMinimumHeight(max(self._least_height, legend_height) + axis_height)
            chart.show_subject(scene, subject, seconds)

    def _point(self, age: float | None) -> None:
        for chart in self.charts:
            chart.show_cursor(age)


class LayerBars(Painted):
    """The expert cache's hit rate in each layer."""

    def __init__(self) -> None:
        super().__init__("Expert cache hits by layer")
        self.rates: dict[int, float] = {}
        self.setFixedHeight(28)

    def show_rates(self, rates: dict[int, float]) -> None:
        self.rates = rates
        self.setVisible(bool(rates))
        self.update()

    def draw(self, canvas: Canvas) -> None:
        canvas.text(QRectF(0, 0, _CAPTION_WIDTH, self.height()), "Hits by layer", theme.colours.text, "small_strong")
        pitch = min(28.0, (self.width() - _CAPTION_WIDTH - 4) / max(1, len(self.rates)))
        for index, (layer, rate) in enumerate(self.rates.items()):
            bar = QRectF(_CAPTION_WIDTH + index * pitch, 0, pitch - 1, self.height())
            canvas.bar(bar, theme.colours.track, radius=1)
            canvas.bar(bar.adjusted(0, (1 - rate) * bar.height(), 0, 0), theme.colours.accent, radius=1)
            canvas.tip(bar, f"Layer {layer}: {rate:.0%} hits")


class ChartsView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stack = ChartStack(least_height=68)
        self.layers = LayerBars()
        self.notes = paragraph(style="small", tone="muted")
        content = column((self.stack, 100), self.layers, self.notes, None)
        content.setContentsMargins(0, 0, theme.space.tight, 0)
        self.setLayout(content)

    def show_scene(self, scene: Scene, seconds: float) -> None:
        subjects = all_subjects(scene)
        self.stack.show_subjects(scene, [subject for subject in subjects if subject.series], seconds)
        self.layers.show_rates(scene.sample.experts.layer_hit_rates if scene.sample.experts else {})
        notes = [describe_process(scene.sample.process)] if scene.sample.process else []
        notes += [f"{subject.title}: {subject.note}" for subject in subjects if subject.note]
        if pages := scene.sample.unavailable.get("pages"):
            notes.append(f"Pages: {pages.for_window()}")
        self.notes.setText("\n".join(notes) or ("" if self.stack.charts else "There are no readings to chart."))
