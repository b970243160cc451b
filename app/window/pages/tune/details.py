"""The evidence behind a verdict, a card for each finding that the run has."""

import statistics
from collections.abc import Iterator, Sequence

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QWidget

from rigtune.app.state.candidates import capitalised, runs_of
from rigtune.app.state.tuning_run import TuningRun
from rigtune.app.window.pages.tune.trial_cells import figures_of
from rigtune.app.window.pages.tune.wording import provenance
from rigtune.engine.base.declarations import Declared, declarations_of, differences, text_of
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import StepCost
from rigtune.engine.tuning.findings import DepthPoint, Rank, TradePoint
from rigtune.engine.tuning.llama.findings import Layout
from rigtune.engine.tuning.results import Outcome, describe_changes, placement_label
from rigtune.engine.tuning.stages import TrialStage
from rigtune.widgets.charts.canvas import format_speed, round_ticks
from rigtune.widgets.charts.line_chart import LineChart, Plot, Point, Series
from rigtune.widgets.parts.badges import Mark
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, clear, column, row
from rigtune.widgets.parts.text import paragraph
from rigtune.widgets.tables.row_table import Cell, RowTable, figure
from rigtune.widgets.theme import theme
from rigtune.widgets.tuning.layout_picture import LayoutPicture

_PLACING_STAGES = (TrialStage.BASELINE, TrialStage.PLACEMENT, TrialStage.LOAD_MODE)
_CHART_HEIGHT = 190


class Details(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.cards: dict[str, Card] = {}  # by title
        self._body = column(spacing=theme.space.gap)
        self._rows: Iterator[list[Card]] = iter(())
        self._builder = QTimer(self, interval=1)  # a row at a time, since all at once would stall the window
        self._builder.timeout.connect(self._add_row)
        self.setLayout(column(self._body, STRETCH, spacing=0))

    @property
    def is_complete(self) -> bool:
        return not self._builder.isActive()

    def show_run(self, run: TuningRun, phase: Phase) -> None:
        self._empty()
        self._rows = filter(None, _rows_of(run, phase))
        self._builder.start()
        self._add_row()

    def hideEvent(self, event: QHideEvent) -> None:
        self._empty()  # it is built afresh whenever it is shown

    def _empty(self) -> None:
        self._builder.stop()
        clear(self._body)
        self.cards = {}

    def _add_row(self) -> None:
        cards = next(self._rows, [])
        if not cards:
            self._builder.stop()
            return
        self._body.addLayout(row(*((card, 1) for card in cards), spacing=theme.space.gap))
        self.cards |= {card.title.text(): card for card in cards}


def _rows_of(run: TuningRun, phase: Phase) -> Iterator[list[Card]]:
    outcome = run.outcome
    if not outcome:
        yield [_notes(run)]
        if run.profile:
            yield [_settings(type(run.profile.settings)(), run.profile.settings, ("Default", "This profile"))]
        return
    if outcome.ranking:
        yield [_ranking(outcome.ranking)]
    yield [_contenders(outcome)]
    changed = outcome.best.settings != outcome.baseline.settings
    settings = [_settings(outcome.baseline.settings, outcome.best.settings, ("Baseline", "Best"))] if changed else []
    yield [*settings, _notes(run)]
    layouts = {"Baseline's layers": outcome.baseline_layout, "Best layers": outcome.best_layout if changed else None}
    yield [_layout(title, layout) for title, layout in layouts.items() if layout]
    yield [card for card in (_depths(outcome.depth_curve, phase), _threads(outcome, phase)) if card]
    if outcome.trade:
        yield [_trade(outcome.trade)]
    costs = outcome.best.breakdown.get(phase)
    yield [*([_operations(costs, phase)] if costs else []), _placements(outcome)]


def _table_card(card: Card, headings: list[str], rows: Sequence[Sequence[Cell | str]]) -> Card:
    table = RowTable(card.title.text(), fitted=True)
    table.fill(headings, rows)
    card.body.addWidget(table)
    card.body.addStretch(1)
    return card


def _chart_card(card: Card, plot: Plot) -> Card:
    chart = LineChart(card.title.text(), _CHART_HEIGHT)
    chart.show_plot(plot)
    card.body.addWidget(chart, 1)
    return card


def _notes(run: TuningRun) -> Card:
    notes = [provenance(run), run.origin]
    if run.outcome:
        notes = [run.outcome.headline(), *notes, *run.outcome.remarks()]
    elif run.plan:
        notes.append(run.plan.describe())
    notes += [notice.message for notice in run.notices]
    card = Card("Notes")
    for note in dict.fromkeys(filter(None, notes)):
        card.body.addWidget(paragraph(note))
    card.body.addStretch(1)
    return card


def _settings(before: Declared, after: Declared, names: tuple[str, str]) -> Card:
    declarations = declarations_of(type(after))
    rows: list[list[Cell | str]] = []
    for name in differences(before, after):
        was = text_of(getattr(before, name)) if type(before) is type(after) else "another engine"
        rows.append([declarations[name].label, Cell(was, tone="muted"), text_of(getattr(after, name))])
    return _table_card(Card("Changed settings"), ["Setting", *names], rows)


def _contenders(outcome: Outcome) -> Card:
    baseline = outcome.baseline.settings
    rows: list[list[Cell | str]] = [
        [name, trial.backend, *figures_of(trial), capitalised(describe_changes(baseline, trial.settings))]
        for name, trial in outcome.contenders()
    ]
    source = "from the confirmation's fresh runs" if outcome.pairs else "from the search"
    headings = ["", "Engine", "Decode tokens/s", "Prompt tokens/s", "Memory", "Settings"]
    return _table_card(Card("Contenders", source, Mark()), headings, rows)


def _ranking(ranking: list[Rank]) -> Card:
    rows: list[list[Cell | str]] = []
    for place, rank in enumerate(ranking):
        low, high = rank.gain_interval
        if place == 0:
            standing = Cell("Fastest", tone="accent")
        elif rank.is_surely_behind:
            standing = Cell(f"{-rank.behind:.1%} behind")
        else:
            standing = Cell("Within the noise", tone="muted")
        speeds = [figure(rank.decode_tps, format_speed), figure(rank.prompt_tps, format_speed)]
        gain = f"{rank.gain:+.1%} ({low:+.1%} to {high:+.1%})"
        rows.append([rank.build, standing, *speeds, gain, capitalised(rank.changes)])
    headings = ["Build", "Standing", "Decode", "Prompt", "Over the baseline, 95%", "Settings"]
    return _table_card(Card("Builds", "each at its best settings, in tokens/s", Mark()), headings, rows)


def _layout(title: str, layout: Layout) -> Card:
    marks = (
        [Mark("estimated", "The server chose some of it, and its log did not say how.")] if layout.is_estimate else []
    )
    card = Card(title, "which device holds each part", *marks)
    card.body.addWidget(LayoutPicture(title, layout))
    card.body.addStretch(1)
    return card


def _depths(curve: list[DepthPoint], phase: Phase) -> Card | None:
    if not curve:
        return None

    def points(side: str) -> list[Point]:
        speeds = {p.depth: p.decode_tps if phase == Phase.DECODE else p.prompt_tps for p in curve if p.side == side}
        return [
            Point(depth, speed, tip=f"{format_speed(speed)} tokens/s at depth {depth:,}")
            for depth, speed in sorted(speeds.items())
        ]

    series = [Series(points("baseline"), "muted", name="Baseline"), Series(points("best"), name="Best")]
    deepest = max(point.depth for point in curve)
    ticks = [(tick, f"{tick:,.0f}") for tick in round_ticks(deepest, 6)]
    plot = Plot([each for each in series if each.points], (0, deepest), ticks)
    return _chart_card(Card("Speed against depth", f"{phase} tokens/s, by tokens in the context", Mark()), plot)


def _threads(outcome: Outcome, phase: Phase) -> Card | None:
    runs_at: dict[int, list[float]] = {}
    for trial in outcome.thread_sweep():
        threads = trial.settings.threads
        if phase == Phase.PROMPT:
            threads = trial.settings.batch_threads or threads
        if threads and runs_of(trial, phase):
            runs_at.setdefault(threads, []).extend(runs_of(trial, phase))
    if len(runs_at) < 2:
        return None
    points = []
    for threads, runs in sorted(runs_at.items()):
        speed = statistics.median(runs)
        points.append(Point(threads, speed, (min(runs), max(runs)), f"{threads}: {format_speed(speed)} tokens/s"))
    plot = Plot([Series(points)], (0, max(runs_at)), [(point.x, f"{point.x:g}") for point in points])
    return _chart_card(Card("Threads", f"{phase} tokens/s, from the slowest run to the fastest", Mark()), plot)


def _trade(trade: list[TradePoint]) -> Card:
    points = [Point(each.prompt_tps, each.decode_tps, tip=capitalised(each.changes)) for each in trade]
    fastest = max(point.x for point in points)
    chart = LineChart("Decode against prompt speed", _CHART_HEIGHT)
    chart.show_plot(Plot([Series(points)], (0, fastest), [(tick, f"{tick:,g}") for tick in round_ticks(fastest, 5)]))
    rows: list[list[Cell | str]] = [
        [
            figure(each.decode_tps, format_speed),
            figure(each.prompt_tps, format_speed),
            f"{each.from_read_per_written:.3g} read per token written" if each.from_read_per_written else "any prompt",
            capitalised(each.changes),
        ]
        for each in trade
    ]
    table = RowTable("Settings that trade prompts against decoding", fitted=True)
    table.fill(["Decode", "Prompt", "Quickest from", "Settings"], rows)
    mark = Mark("estimated", "From the search's trials.")
    card = Card("Prompts against decoding", "tokens/s: decode upwards, and prompt to the right", mark)
    card.body.addLayout(row((chart, 2), (column(table, STRETCH), 3), spacing=theme.space.padding))
    return card


def _operations(costs: list[StepCost], phase: Phase) -> Card:
    rows: list[list[Cell | str]] = [
        [
            capitalised(cost.name),
            figure(1e3 * cost.busy_seconds, "{:.3f}".format),
            figure(1e3 * cost.waiting_seconds, "{:.3f}".format),
            Cell(format_bytes(cost.read_bytes) if cost.read_bytes else "", cost.read_bytes),
        ]
        for cost in costs
    ]
    card = Card("Operations", f"one {phase} token at the best settings", Mark())
    return _table_card(card, ["Operation", "Busy, ms", "Waiting, ms", "Read"], rows)


def _placements(outcome: Outcome) -> Card:
    placed = {trial.settings: trial for trial in outcome.trials if trial.stage in _PLACING_STAGES}
    rows: list[list[Cell | str]] = [
        [placement_label(t.settings), figures_of(t)[0], t.error or t.observed_placement or "unavailable"]
        for t in placed.values()
    ]
    card = Card("Placement", "as requested, and as found", Mark())
    return _table_card(card, ["Requested", "Decode tokens/s", "Observed by the kernel"], rows)
