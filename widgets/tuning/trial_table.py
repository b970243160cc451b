"""Trials, a row each. One that failed keeps its row, with the cause."""

from PySide6.QtWidgets import QTableWidgetItem

from rigtune.engine.tuning.results import Trial
from rigtune.widgets.tables.table import Table, number_cell


def figures_of(trial: Trial) -> list[QTableWidgetItem]:
    """Prompt speed, decode speed and memory."""
    return [
        number_cell(trial.prompt_tps, "{:.1f}"),
        number_cell(trial.decode_tps, "{:.1f}"),
        number_cell(trial.memory_bytes and trial.memory_bytes / 2**30, "{:.2f} GiB"),
    ]


class TrialTable(Table):
    def __init__(self, visible_rows: int) -> None:
        super().__init__(visible_rows, sortable=True)

    def show_trials(self, trials: list[Trial]) -> None:
        self.fill(
            ["Trial", "Stage", "Prompt tokens/s", "Decode tokens/s", "Memory", "Settings"],
            [
                [number_cell(number), t.stage, *figures_of(t), t.describe(trials[0].settings)]
                for number, t in enumerate(trials, 1)
            ],
        )
        self.setVisible(bool(trials))
