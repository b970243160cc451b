"""What the server is doing: its requests, and a figure over the last minutes."""

from itertools import groupby
from statistics import fmean

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHeaderView

from rigtune.app.state.server import TREND_SECONDS, Phase, ServerState
from rigtune.engine.base.events import RequestStatus
from rigtune.widgets.charts.canvas import format_speed, text_width
from rigtune.widgets.charts.line_chart import LineChart, Plot, Point, Series
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.text import label, paragraph, plain_tooltip
from rigtune.widgets.tables.row_table import Cell, RowTable
from rigtune.widgets.theme import Tone

_HEADINGS = ("State", "Client", "In", "Reused", "Out", "Speed")
_WIDEST = ("● Reading", "", "888,888", "Reused", "88,888", "88.8 tok/s")
_STATES: dict[str, tuple[str, Tone]] = {
    "waiting": ("○ Waiting", "warning"),
    "reading": ("● Reading", "accent"),
    "writing": ("● Writing", "accent"),
    "answered": ("✓ Done", "muted"),
    "abandoned": ("✗ Left", "muted"),
    "failed": ("✗ Failed", "danger"),
}
_UNKNOWN = Cell("\N{EN DASH}", 0, "muted")
_SPANS_SECONDS = (60, 120, 300, TREND_SECONDS)
_MOST_STEPS = 60
_LONGEST_JOINED_SECONDS = 5  # a line across a pause would show a figure that was never measured


class RequestsCard(Card):
    def __init__(self) -> None:
        super().__init__("Requests")
        self.table = RowTable("Requests")
        self.table.setSelectionMode(RowTable.SelectionMode.NoSelection)
        self.table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.table.verticalHeader().setDefaultSectionSize(27)
        self.table.setMinimumSize(1, 1)
        self.table.horizontalHeader().setStretchLastSection(False)
        self.table.horizontalHeader().setMinimumSectionSize(1)
        self.table.setObjectName("requests")
        self._empty = paragraph(tone="muted")
        self._empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._listed: list[RequestStatus] = []
        self.body.setSpacing(2)
        self.body.addWidget(self.table, 1)
        self.body.addWidget(self._empty, 1)

    def show_state(self, state: ServerState) -> None:
        listed = state.listed
        self.subtitle.setText(counts_of(state))
        self._empty.setText("No request yet." if state.phase is Phase.SERVING else "Clients' requests are listed here.")
        self._empty.setVisible(not listed)
        self.table.setVisible(bool(listed))
        if listed != self._listed:
            self._listed = listed
            position = self.table.verticalScrollBar().value()
            self.table.fill(_HEADINGS, listed, _cells_of)
            self.table.verticalScrollBar().setValue(position)
            self._size_columns()

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self._listed:
            self._size_columns()

    def _size_columns(self) -> None:
        """Each fits the most that it will hold, so that nothing moves as the figures change."""
        share = self.width() // (len(_HEADINGS) + 2)
        for column, widest in enumerate(_WIDEST):
            self.table.setColumnWidth(column, max(share, round(text_width(widest, "body")) + 16))
        self.table.horizontalHeader().setSectionResizeMode(_HEADINGS.index("Client"), QHeaderView.ResizeMode.Stretch)


def counts_of(state: ServerState) -> str:
    if state.phase is not Phase.SERVING:
        return ""
    return f"{len(state.requests.running)} running, {len(state.requests.waiting)} waiting"


def _cells_of(request: RequestStatus) -> list[Cell]:
    name, tone = _STATES[request.state]
    reused = _UNKNOWN
    if request.prompt_tokens and request.reused_tokens is not None:
        reused = Cell(f"{request.reused_tokens / request.prompt_tokens:.0%}", request.reused_tokens)
    return [
        Cell(name, tone=tone),
        Cell(request.client) if request.client else Cell(f"#{request.number}", tone="muted"),
        _count(request.prompt_tokens),
        reused,
        _count(request.generated_tokens),
        Cell(_pace_of(request), request.seconds),
    ]


def _count(tokens: int | None) -> Cell:
    return Cell(f"{tokens:,}", tokens) if tokens else _UNKNOWN


def _pace_of(request: RequestStatus) -> str:
    if request.decode_tps:
        return f"{format_speed(request.decode_tps)} tok/s"
    if request.state == "reading" and request.prompt_tokens and request.read_tokens:
        return f"{request.read_tokens / request.prompt_tokens:.0%} read"
    return f"for {request.seconds:.0f} s"


class TrendCard(Card):
    """The expert cache's hit rate where there is one, and else the speed."""

    def __init__(self) -> None:
        self.figure = label(style="title", tone="accent", tabular=True)
        super().__init__("Decode speed", "", self.figure)
        self.chart = LineChart("The last minutes", least_height=80)
        self.body.addWidget(self.chart, 1)

    def show_state(self, state: ServerState) -> None:
        if state.rates:
            is_measured = state.rates.pcie_bytes_per_second is not None
            points = [(age, 100 * rate) for age, rate in state.hit_rates.recent()]
            self.title.setText("Hit rate")
            self.subtitle.setText("of the GPU cache, %" if is_measured else "of a possible cache, %")
            self.figure.setText(f"{'' if is_measured else '≈ '}{state.rates.hit_rate:.0%}")
            self.figure.setToolTip(plain_tooltip(state.rates.source))
        else:
            points = state.speeds.recent()
            self.title.setText("Decode speed")
            self.subtitle.setText("tok/s, in all")
            self.figure.setText(format_speed(state.decode_tps) if state.decode_tps else "")
            self.figure.setToolTip("")
        self.chart.show_plot(_plot_of(points))


def _plot_of(points: list[tuple[float, float]]) -> Plot:
    oldest = points[0][0] if points else 0
    span = next(span for span in _SPANS_SECONDS if span >= oldest)
    runs: list[list[Point]] = []
    step_seconds = span / _MOST_STEPS
    for _, group in groupby(points, lambda point: point[0] // step_seconds):
        ages, values = zip(*group, strict=True)
        if not runs or -ages[0] - runs[-1][-1].x > step_seconds + _LONGEST_JOINED_SECONDS:
            runs.append([])
        runs[-1].append(Point(-ages[-1], fmean(values)))
    series = [Series(run, line="steps", marker="none" if len(run) > 1 else "speck") for run in runs]
    ticks = [(-float(span), f"\N{MINUS SIGN}{span // 60} min"), (0.0, "now")]
    return Plot(series, (-span, 0), ticks, empty_text="Drawn while answers are written.")
