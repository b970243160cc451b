"""The selected run at a glance: its verdict, beside what it was measured on."""

from PySide6.QtWidgets import QWidget

from rigtune.app.state.tuning_run import TuningRun
from rigtune.app.window.pages.tune.verdict import VerdictCard
from rigtune.engine.tuning.store.history import Run
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import row
from rigtune.widgets.tables.row_table import Cell, RowTable
from rigtune.widgets.theme import theme

_FACTS = ("Model", "Machine", "Build", "Tests")


class Preview(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict = VerdictCard()
        self.facts = RowTable("What the run was measured on", fitted=True)
        self.facts.horizontalHeader().hide()
        self._card = Card("Run")
        self._card.body.addWidget(self.facts)
        self._card.body.addStretch(1)
        self.setLayout(row((self.verdict, 1), (self._card, 1), spacing=theme.space.gap))

    def show_run(self, run: Run) -> None:
        facts = run.facts()
        self._card.title.setText(f"Run {run.id}")
        self._card.subtitle.setText(run.note if run.setup else "Its record cannot be read. It is kept as it is.")
        self.facts.fill(["", ""], [[Cell(name, tone="muted"), facts[name]] for name in _FACTS if name in facts])
        self.verdict.setVisible(run.profile is not None)
        if run.profile:
            self.verdict.show_run(TuningRun.of_profile(run.profile, ""))
