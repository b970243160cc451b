"""Hit rate against the cache's size, as a chart and a table."""

from PySide6.QtWidgets import QHeaderView, QWidget

from rigtune.engine.expert_cache.hit_curve import Study
from rigtune.widgets.charts.line_chart import Level, LineChart, Plot, Point, Series
from rigtune.widgets.parts.layouts import column
from rigtune.widgets.parts.text import label, paragraph
from rigtune.widgets.tables.row_table import RowTable
from rigtune.widgets.theme import Tone

_POLICIES: tuple[tuple[str, str, Tone], ...] = (
    ("Offline optimum", "optimal", "text"),
    ("Rigtune", "hit_rate", "accent"),
    ("LRU", "lru", "muted"),
)


class StudyView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.headline = paragraph(style="heading", tone="text")
        self.chart = LineChart("Hit rate by the share of experts that are cached", least_height=170)
        self.table = RowTable("Cache sizes", fitted=True)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.remarks = paragraph(style="small", tone="muted")
        caption = label("Hit rate in %, replayed, by the share of experts that are cached", "small", "muted")
        self.setLayout(column(self.headline, caption, (self.chart, 1), self.table, self.remarks))

    def show_study(self, study: Study) -> None:
        middle = study.curve[len(study.curve) // 2]
        uses = "their uses, on synthetic routing" if study.synthetic else "their uses"
        self.headline.setText(
            f"A cache of {middle.fraction:.0%} of the experts would serve {middle.hit_rate:.0%} of {uses}."
        )
        self.chart.show_plot(_plot_of(study))
        headings, *rows = study.rows()
        self.table.fill(headings, rows)
        self.table.setMinimumWidth(sum(map(self.table.sizeHintForColumn, range(len(headings)))))
        self.remarks.setText("\n".join(study.remarks()))


def _plot_of(study: Study) -> Plot:
    series = []
    for name, field, tone in _POLICIES:
        rates = [(size.fraction, getattr(size, field)) for size in study.curve]
        points = [Point(share, 100 * rate, tip=f"{name}: {rate:.1%} with {share:.0%} cached") for share, rate in rates]
        series.append(Series(points, tone, name=name))
    levels = []
    if study.estimated_break_even is not None:
        even = study.estimated_break_even
        levels.append(Level("Even at", 100 * even, f"≈ {even:.0%}", "warning", "dashed"))
        series.append(Series([], "warning", name="llama.cpp's cache breaks even, estimated"))
    ticks = [(size.fraction, f"{size.fraction:.0%}") for size in study.curve]
    return Plot(series, (0, study.curve[-1].fraction), ticks, levels)
