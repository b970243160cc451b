"""The Tune page during a run and after it. A run from the history, or a profile, is shown the same way."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from rigtune.app.state.tuning_run import TuningRun
from rigtune.app.window.pages.tune.details import Details
from rigtune.app.window.pages.tune.summary import Summary
from rigtune.app.window.pages.tune.trial_cells import fill_with_trials
from rigtune.app.window.pages.tune.verdict import VerdictCard
from rigtune.app.window.pages.tune.wording import provenance
from rigtune.engine.base.phase import Phase
from rigtune.widgets.parts.badges import Badge, Mark
from rigtune.widgets.parts.buttons import Segmented
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import column, row
from rigtune.widgets.parts.text import ElidedLabel, plain_tooltip
from rigtune.widgets.tables.row_table import RowTable
from rigtune.widgets.theme import theme


class RunView(QWidget):
    def __init__(self, verdict: VerdictCard, tools: list[QWidget], notices: list[QWidget]) -> None:
        """`tools` go at the end of the top row, and `notices` below it."""
        super().__init__()
        self.run = TuningRun()
        self.views = Segmented("View", {"summary": "Summary", "details": "Details", "trials": "Trials"})
        self.phase = Segmented("Speed shown", {Phase.DECODE: "Decode", Phase.PROMPT: "Prompt"})
        self.replayed = Badge("Replayed", icon="clock-counter-clockwise")
        self.origin = ElidedLabel(style="small", tone="muted")
        self.summary = Summary(verdict)
        self.details = Details()
        self.trials = RowTable("Trials", sortable=True)
        trials_card = Card("Trials", "in the order that they ran; a heading sorts them", Mark())
        trials_card.body.addWidget(self.trials, 1)
        self._views = {"summary": self.summary, "details": self.details, "trials": trials_card}
        for choice in (self.views, self.phase):
            choice.setProperty("on_window", True)
            choice.chosen.connect(self.refresh)
        top = row(self.views, self.phase, self.replayed, (self.origin, 1), *tools)
        views = [(view, 1) for view in self._views.values()]
        self.setLayout(column(top, *notices, *views, spacing=theme.space.gap))
        self.summary.trials_wanted.connect(lambda: self.views.choose("trials"))

    def turn_to(self, run: TuningRun) -> None:
        """It is drawn at the next `refresh`."""
        self.run = run
        with QSignalBlocker(self.views), QSignalBlocker(self.phase):
            self.views.choose("summary")
            self.phase.choose(Phase.PROMPT if run.goal == "prompt" else Phase.DECODE)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.refresh()

    def refresh(self) -> None:
        """Only what can be seen, so that the window takes little from the trials."""
        if not self.isVisible():
            return
        self.replayed.setVisible(self.run.is_replayed)
        self.replayed.setToolTip(plain_tooltip(self.run.origin))
        self.origin.setText(f"{provenance(self.run)} {self.run.origin}".strip())
        for choice in (self.views, self.phase):
            choice.setVisible(not self.run.is_only_settings)
        if self.run.is_only_settings:
            self._show_settings()
            return
        for name, view in self._views.items():
            if name != self.views.current:
                view.hide()
        phase = Phase(self.phase.current)
        self.phase.setEnabled(self.views.current != "trials")
        match self.views.current:
            case "summary":
                self.summary.show_run(self.run, phase)
            case "details":
                self.details.show_run(self.run, phase)
            case "trials":
                scrolled = self.trials.verticalScrollBar().value()
                fill_with_trials(self.trials, self.run.trials)
                self.trials.verticalScrollBar().setValue(scrolled)
        self._views[self.views.current].show()

    def _show_settings(self) -> None:
        self.summary.show_run(self.run, Phase.DECODE)
        self.details.show_run(self.run, Phase.DECODE)
        for name, view in self._views.items():
            view.setVisible(name != "trials")
