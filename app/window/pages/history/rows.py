"""Runs as rows, and two of them side by side."""

from rigtune.app.state.candidates import capitalised
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.store.history import Run, compare
from rigtune.widgets.charts.canvas import format_speed
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.tables.row_table import Cell, RowTable, figure
from rigtune.widgets.theme import Tone

_HEADINGS = ["Run", "Date", "Model", "Goal", "Decode", "Prompt", "Gain", "Status", "Note"]
_TONES: dict[str, Tone] = {"faster": "accent", "no-difference": "soft", "running": "accent", "unreadable": "danger"}
_NOTHING = Cell("", -1)


def fill_with_runs(table: RowTable, runs: list[Run]) -> None:
    table.fill(_HEADINGS, runs, _cells_of)


def _cells_of(run: Run) -> list[Cell | str]:
    facts = run.facts()
    outcome = run.profile.measurements if run.profile else None
    tone = _TONES.get(facts["Status"], "warning")
    figures = [_NOTHING, _NOTHING, _NOTHING]
    if outcome:
        gain = Cell(facts["Gain"], outcome.gain or 0, "accent" if outcome.verdict == "faster" else "muted")
        figures = [*_speeds(outcome.baseline, outcome.best), gain]
    status = Cell(capitalised(facts["Status"].replace("-", " ")), tone=tone)
    date = Cell(facts["Date"], tone="soft")
    return [figure(run.id), date, facts.get("Model", ""), facts.get("Goal", ""), *figures, status, run.note]


def _speeds(baseline: Trial, best: Trial) -> list[Cell]:
    """The baseline's and then the best's, for each phase."""
    cells = []
    for before, after in ((baseline.decode_tps, best.decode_tps), (baseline.prompt_tps, best.prompt_tps)):
        if before and after and best.settings != baseline.settings:
            cells.append(Cell(f"{format_speed(before)} → {format_speed(after)}", after))
        else:
            cells.append(figure(after, format_speed))
    return cells


class ComparisonCard(Card):
    def __init__(self) -> None:
        super().__init__("Comparison", "what differs comes first")
        self.warning = Banner()
        self.table = RowTable("Comparison")
        self.table.setMinimumHeight(130)
        self.body.addWidget(self.warning)
        self.body.addWidget(self.table, 1)

    def compare(self, earlier: Run, later: Run) -> None:
        warning, facts = compare(earlier, later)
        self.warning.hide()
        if warning:
            self.warning.show_warning(warning)
        rows = []
        for name, first, second in sorted(facts, key=lambda fact: fact[1] == fact[2]):
            tone: Tone = "muted" if first == second else "text"
            if name != "Run":
                rows.append([Cell(text, tone=tone) for text in (name, first, second)])
        self.table.fill(["", f"Run {earlier.id}", f"Run {later.id}"], rows)
