"""What a GPU cache of experts would buy, from the chosen model's routing or from a trace."""

from collections.abc import Callable

from PySide6.QtWidgets import QFileDialog, QPushButton, QVBoxLayout, QWidget

from rigtune.app.cli.results.model import ExpertsResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.engine.expert_cache.hit_curve import Study
from rigtune.widgets.experts.expert_charts import ExpertCharts
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.tables.table import Table
from rigtune.widgets.text import label, row_of


class ExpertsPage(QWidget):
    def __init__(self, host: Host, model_arguments: Callable[[], list[str]]) -> None:
        super().__init__()
        self._host = host
        self.headline, self.problem = label("See what a GPU cache of experts would buy.", "headline"), Banner()
        self.remarks = label("Recording runs the model over 4,096 tokens of text. It needs no GPU.")
        self.record_button, self._open_button = QPushButton("&Record routing"), QPushButton("Open &trace…")
        self.record_button.setProperty("kind", "primary")
        self.record_button.clicked.connect(lambda: self.study(model_arguments()))
        self._open_button.clicked.connect(self._choose_trace)
        self.charts, self.table, column = ExpertCharts(), Table(), QVBoxLayout(self)
        column.addLayout(row_of(self.headline, self._open_button, self.record_button))
        for widget in (self.problem, self.remarks, self.charts, self.table):
            column.addWidget(widget, 10 * (widget is self.charts))
        column.addStretch(1)
        self.charts.hide()
        self.table.hide()

    def study(self, arguments: list[str]) -> None:
        job = self._host.run(Command("Studying the experts", ["experts", *arguments], ExpertsResult, Lane.MEASURING))
        job.succeeded.connect(self._show)
        job.failed.connect(self.problem.show_error)
        job.ended.connect(lambda: self._allow(True))
        self.problem.hide()
        self._allow(False)

    def _allow(self, allowed: bool) -> None:
        for button in (self.record_button, self._open_button):
            button.setEnabled(allowed)

    def _choose_trace(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a trace")[0]:
            self.study([f"--trace={path}"])

    def _show(self, study: Study) -> None:
        middle, (titles, *rows) = study.curve[len(study.curve) // 2], study.rows()
        uses = "their uses, on synthetic routing" if study.synthetic else "their uses"
        self.headline.setText(
            f"A cache of {middle.fraction:.0%} of the experts would serve {middle.hit_rate:.0%} of {uses}."
        )
        self.remarks.setText("\n".join(study.remarks()))
        self.charts.show_study(study)
        self.table.fill(titles, rows)
        self.charts.show()
        self.table.show()
