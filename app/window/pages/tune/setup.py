"""The Tune page before a run: the form, beside the plan that follows from it."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from rigtune.app.cli.results.tuning import PlanResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.job import Job
from rigtune.app.state.shared import ChosenModel
from rigtune.app.window.page import Context
from rigtune.app.window.pages.tune.form import TuneForm
from rigtune.app.window.pages.tune.plan_card import PlanCard
from rigtune.engine.base.errors import Cause
from rigtune.engine.base.events import Event, Notice
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import column, row
from rigtune.widgets.parts.text import ElidedLabel
from rigtune.widgets.theme import theme

_TYPING_PAUSE_MS = 500
_LAYOUT_MS = 30  # for the page to grow


class Setup(QWidget):
    start_wanted = Signal(list, str)  # the tuner's arguments, and its input
    last_run_wanted = Signal()
    reveal_wanted = Signal(QWidget)

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._planning: Job | None = None
        self._is_stale = True
        self._notes: list[str] = []
        self.headline = ElidedLabel(style="headline")
        self.advice = ElidedLabel(tone="soft")
        self.choose_button = button("Choose a model…", context.ask_for_model, icon="cube", large=True)
        self.back_button = button("Last result", self.last_run_wanted.emit, large=True)
        self.start_button = button("Start tuning", self.start, "primary", "lightning-fill", "Ctrl+Return", large=True)
        self.start_button.setMinimumWidth(200)
        self.wait_button = button("Wait for it", lambda: self.start("--wait"))
        self.continue_button = button("Continue anyway", self.start)
        self.override_button = button("Try anyway", lambda: self.start("--memory-check=off"))
        self.override_button.setToolTip("If memory does run out, the kernel ends a trial, and not your other work.")
        self.problem = Banner(self.wait_button, self.continue_button, self.override_button)
        self.form = TuneForm(context)
        self.plan_button = button("Check the plan", self.make_plan, "link")
        self.plan = PlanCard(self.plan_button)
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._pause.timeout.connect(self._plan_unasked)
        self._lay_out()
        self.back_button.hide()
        self.form.changed.connect(self._outdate)
        self.form.show_advanced.clicked.connect(lambda: QTimer.singleShot(_LAYOUT_MS, self, self._reveal_advanced))
        context.state.model.subscribe(self._show_model)
        context.host.changed.connect(self._show_turn)
        self._show_turn()

    def start(self, *more: str) -> None:
        self._pause.stop()
        self._is_stale = True
        if self._planning:
            self._planning.cancel()
        self.problem.hide()
        self.form.remember()
        if self.form.switches["--unlock"].isChecked():
            self._context.host.forget_password()
        self.start_wanted.emit(self._arguments(*more), self.form.command())

    def show_failure(self, message: str, details: str, cause: Cause | None) -> None:
        self._is_stale = False  # a new plan would only hide this, or say it again
        self.problem.show_error(message, details)
        self.wait_button.setVisible(cause == "busy")
        self.continue_button.hide()
        self.override_button.setVisible(cause == "memory" and not self.form.uses_llama)

    def make_plan(self) -> None:
        self._pause.stop()
        self._is_stale = False
        if self._planning:
            self._planning.cancel()
        self._notes = []
        self.plan.subtitle.setText("Working it out…")
        command = Command("Planning", self._arguments("--plan"), PlanResult, input_text=self.form.command())
        self._planning = self._context.host.run(command, self._show_plan, self._refuse_plan)
        self._planning.reported.connect(self._keep_note)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._pause.start()

    def _lay_out(self) -> None:
        words = column(self.headline, self.advice, spacing=theme.space.tight)
        top = row((words, 1), self.choose_button, self.back_button, self.start_button)
        cards = row((self.form, 3), (self.plan, 2), spacing=theme.space.gap)
        self.setLayout(column(top, self.problem, (cards, 1), self.form.advanced, spacing=theme.space.gap))

    def _reveal_advanced(self) -> None:
        self.reveal_wanted.emit(self.form.advanced)

    def _arguments(self, *more: str) -> list[str]:
        return ["tune", *self.form.arguments(), *more, *self._context.state.model.value.arguments()]

    def _show_model(self, model: ChosenModel) -> None:
        if model.name:
            self.headline.setText(
                f"Find the fastest way to run {model.description.name if model.description else 'it'}"
            )
            self.advice.setText("A gain counts only if it holds in fresh runs against your own settings.")
        else:
            self.headline.setText("Find the fastest way to run a model")
            self.advice.setText(
                "None is chosen, so the built-in one is used. It is synthetic: good only for measuring."
            )
        self.choose_button.setVisible(not model.name)
        if model.description and not model.description.embedded_support:
            self.form.engine.choose("llama.cpp")
        self._outdate()

    def _show_turn(self) -> None:
        jobs = self._context.host.exclusive_jobs
        is_serving = any(job.command.lane == Lane.SERVING for job in jobs)
        self.start_button.setText("Stop serving, and tune" if is_serving else "Start tuning")
        if not jobs and self._is_stale:
            self._pause.start()

    def _outdate(self) -> None:
        self._is_stale = True
        if self._planning:
            self._planning.cancel()
        self._pause.start()

    def _plan_unasked(self) -> None:
        model = self._context.state.model.value
        if not self._is_stale or not self.isVisible():
            return
        self.problem.hide()
        if self.form.uses_llama:  # a program whose path is half typed must not be started
            self.plan.show_no_plan("Check the plan to see what your build offers. That runs it with --help.")
        elif self.form.workload.current == "file" and not self.form.requests.text().strip():
            self.plan.show_no_plan("Choose a file of requests.")
        elif self._context.host.exclusive_jobs:
            self.plan.show_no_plan("The plan depends on the free memory, so it waits for the running job.")
        elif model.name and not model.description:
            self.plan.show_no_plan("The model cannot be read." if model.error else "Reading the model…")
        else:
            self.make_plan()

    def _keep_note(self, event: Event) -> None:
        if isinstance(event, Notice):
            self._notes.append(event.message)

    def _show_plan(self, plan: PlanResult) -> None:
        self.problem.hide()
        self.plan.show_plan(plan, self._notes)
        if plan.other_work:
            self.problem.show_warning(f"{plan.other_work}, which could distort the trials.")
            self.wait_button.show()
            self.continue_button.show()
            self.override_button.hide()

    def _refuse_plan(self, message: str, details: str) -> None:
        assert self._planning
        self.plan.show_no_plan("")
        self.show_failure(message, details, self._planning.error.cause)
