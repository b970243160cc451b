"""Starts the tuner, and draws its trials as they end."""

from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QLabel, QPushButton

from rigtune.app.cli.results.tuning import PlanResult, TuneResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.job import Job
from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.tune.form import TuneForm
from rigtune.app.window.pages.tune.results import ResultsPage
from rigtune.engine.base.events import Event, Notice, Progress
from rigtune.engine.tuning.results import (
    TUNING_STAGE,
    Trial,
    TrialEnded,
    TuningPlan,
    describe_changes,
)
from rigtune.engine.tuning.stages import HELD_OUT_STAGES
from rigtune.engine.tuning.store.profile import Profile
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.text import label, row_of
from rigtune.widgets.tuning.trial_plot import TrialPlot
from rigtune.widgets.tuning.trial_table import TrialTable


class TunePage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.results = ResultsPage(context)
        self.trials: list[Trial] = []
        self.start_button, self.plan_button = QPushButton("&Tune"), QPushButton("Show &plan")
        self.start_button.setProperty("kind", "primary")
        self.start_button.clicked.connect(lambda: self.start([]))
        self.plan_button.clicked.connect(self._plan)
        self.form = TuneForm(self.plan_button, self.start_button)
        self.problem, self.notes, self.standing, self._time_left = Banner(), label(role="quiet"), label(), QLabel()
        self._plot, self.table = TrialPlot(), TrialTable(visible_rows=6)

        column = self.body
        for widget in (self.form, self.problem, self.notes):
            column.addWidget(widget)
        column.addLayout(row_of(self.standing, self._time_left))
        column.addWidget(self._plot, 1)
        column.addWidget(self.table)
        column.addWidget(self.results)
        self._show_trials()

    def show_setup(self) -> None:
        self.start_button.setFocus()

    def open_file(self, path: Path) -> None:
        self.results.open_profile(path)

    def show_profile(self, profile: Profile, origin: str) -> None:
        self.results.show_profile(profile, origin)

    def start(self, arguments: list[str]) -> None:
        """With no arguments, as the form says."""
        self.trials = []
        self._show_trials()
        self.start_button.setEnabled(False)
        job = self._job("Tuning", arguments, TuneResult)
        job.succeeded.connect(self.results.show_result)
        job.ended.connect(self._time_left.clear)
        job.ended.connect(lambda: self.start_button.setEnabled(True))

    def _plan(self) -> None:
        job = self._job("Planning", [], PlanResult, "--plan")
        job.succeeded.connect(lambda result: self._note(result.describe()))

    def _job(self, title: str, arguments: list[str], result: Any, *more: str) -> Job:
        self.problem.hide()
        self.notes.clear()
        arguments = arguments[1:] or [*self.form.arguments(), *self.context.state.model.value.arguments()]
        job = self.context.host.run(
            Command(
                title,
                ["tune", *more, *arguments],
                result,
                Lane.MEASURING,
                (TuningPlan, TrialEnded),
                self.form.command(),
            )
        )
        job.reported.connect(self._show_event)
        job.failed.connect(self.problem.show_error)
        return job

    def _show_event(self, event: Event) -> None:
        # Nothing is redrawn while a trial runs, so the window does not distort it.
        match event:
            case TuningPlan():
                self._note(event.describe())
            case Notice():
                self._note(event.message)
            case Progress() if event.stage.startswith(TUNING_STAGE) and event.total:
                self._time_left.setText(f"At most {event.total - event.done:.0f} s left")
            case TrialEnded():
                self.trials.append(event.trial)
                self._show_trials()

    def _note(self, text: str) -> None:
        self.notes.setText(f"{self.notes.text()} {text}".strip())

    def _show_trials(self) -> None:
        self._plot.show_trials(self.trials)
        self.table.show_trials(self.trials)
        self.table.scrollToBottom()
        searched = [trial for trial in self.trials if trial.decode_tps and trial.stage not in HELD_OUT_STAGES]
        if not searched:
            self.standing.setText("The baseline is measured first.")
            return
        best = min(searched, key=lambda trial: trial.seconds(self.form.goal.currentData()))
        self.standing.setText(
            f"Fastest trial so far, unconfirmed: {describe_changes(searched[0].settings, best.settings)}, "
            f"with {best.prompt_tps:.1f} prompt and {best.decode_tps:.1f} decode tokens/s."
        )
