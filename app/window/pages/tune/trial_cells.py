"""Trials as rows of a table. One that failed keeps its row, with the cause."""

from rigtune.app.state.candidates import capitalised
from rigtune.app.window.pages.tune.wording import stage_name
from rigtune.engine.base.units import format_bytes
from rigtune.engine.tuning.results import Trial
from rigtune.widgets.charts.canvas import format_speed
from rigtune.widgets.tables.row_table import Cell, RowTable, figure


def figures_of(trial: Trial) -> list[Cell]:
    """Decode speed, prompt speed and memory."""
    return [
        figure(trial.decode_tps, format_speed),
        figure(trial.prompt_tps, format_speed),
        figure(trial.memory_bytes, format_bytes),
    ]


def fill_with_trials(table: RowTable, trials: list[Trial]) -> None:
    def cells_of(index: int) -> list[Cell | str]:
        trial = trials[index]
        words = capitalised(trial.describe(trials[0].settings))
        settings = Cell(words, tone="warning" if trial.error or trial.marks else "text")
        return [figure(index + 1), stage_name(trial.stage), *figures_of(trial), settings]

    headings = ["Trial", "Stage", "Decode tokens/s", "Prompt tokens/s", "Memory", "Settings"]
    table.fill(headings, range(len(trials)), cells_of)
