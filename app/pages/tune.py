"""Starts the tuner, and draws its trials as they end."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QLabel, QPushButton, QVBoxLayout, QWidget

from rigtune.app.jobs import Job, JobQueue
from rigtune.engine.events import Event, Notice, Progress
from rigtune.engine.tuning.results import (
    REQUEST_ANSWER_TOKENS,
    REQUEST_PROMPT_TOKENS,
    TUNING_STAGE,
    Trial,
    TrialEnded,
    TuningPlan,
    describe_changes,
)
from rigtune.widgets.banner import Banner
from rigtune.widgets.settings_form import SettingsForm
from rigtune.widgets.text import label, row_of
from rigtune.widgets.trial_plot import TrialPlot
from rigtune.widgets.trial_table import TrialTable

_GOAL = (
    f"Looks for the settings that answer a request soonest: {REQUEST_PROMPT_TOKENS} tokens read and "
    f"{REQUEST_ANSWER_TOKENS} written, on the embedded engine."
)


class TunePage(QWidget):
    tuned = Signal(bytes)  # the result's JSON

    def __init__(self, jobs: JobQueue, model_arguments: Callable[[], list[str]]) -> None:
        super().__init__()
        self._jobs, self._model_arguments = jobs, model_arguments
        self.trials: list[Trial] = []
        self.budget, self.start_button = QComboBox(editable=True), QPushButton("&Tune")
        self.budget.addItems(["1m", "5m", "15m", "1h"])
        self.budget.setCurrentText("5m")
        self.budget.setMinimumWidth(80)
        caption = QLabel("Time bud&get")
        caption.setBuddy(self.budget)
        self.start_button.setProperty("role", "primary")
        self.start_button.clicked.connect(self._start)
        self.form, advanced = SettingsForm(), QCheckBox("&Advanced")
        self.form.hide()
        advanced.toggled.connect(self.form.setVisible)
        self.problem, self.notes, self.standing, self._time_left = Banner(), label(role="quiet"), label(), QLabel()
        self._plot, self.table = TrialPlot(), TrialTable(visible_rows=6)

        column = QVBoxLayout(self)
        column.addLayout(row_of(label(_GOAL), caption, self.budget, advanced, self.start_button))
        for widget in (self.form, self.problem, self.notes):
            column.addWidget(widget)
        column.addLayout(row_of(self.standing, self._time_left))
        column.addWidget(self._plot, 1)
        column.addWidget(self.table)
        self._show_trials()

    def _start(self) -> None:
        self.trials = []
        self.problem.hide()
        self.notes.clear()
        self._show_trials()
        self.start_button.setEnabled(False)
        arguments = [f"--budget={self.budget.currentText()}", *self.form.arguments(), *self._model_arguments()]
        job = Job("Tuning", "tune", arguments)
        job.reported.connect(self._show_event)
        job.succeeded.connect(self.tuned)
        job.failed.connect(self.problem.show_error)
        job.ended.connect(self._time_left.clear)
        job.ended.connect(lambda: self.start_button.setEnabled(True))
        self._jobs.add(job)

    def _show_event(self, event: Event) -> None:
        # Nothing is redrawn while a trial runs, so the window does not distort it.
        match event:
            case TuningPlan():
                self._note(event.describe())
            case Notice():
                self._note(event.message)
            case Progress() if event.stage.startswith(TUNING_STAGE):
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
        searched = [trial for trial in self.trials if not trial.error and trial.stage != "confirm"]
        if not searched:
            self.standing.setText("The baseline is measured first.")
            return
        best = min(searched, key=lambda trial: trial.request_seconds)
        self.standing.setText(
            f"Fastest trial so far, unconfirmed: {describe_changes(searched[0].settings, best.settings)}, "
            f"with {best.prompt_tps:.1f} prompt and {best.decode_tps:.1f} decode tokens/s."
        )
