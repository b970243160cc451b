"""Starts the tuner, follows its events, and offers what to do with its result."""

import time
from functools import cached_property
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QWidget

from rigtune.app.cli.results.tuning import TuneResult
from rigtune.app.hosts.background import in_background
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.job import Job
from rigtune.app.state.tuning_run import EVENTS, TuningRun
from rigtune.app.window.notification import notify
from rigtune.app.window.page import Context, Page
from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.app.window.pages.tune.recheck import RECHECK_TIP, RecheckCard
from rigtune.app.window.pages.tune.run_view import RunView
from rigtune.app.window.pages.tune.setup import Setup
from rigtune.app.window.pages.tune.verdict import VerdictCard
from rigtune.app.window.pages.tune.wording import duration
from rigtune.engine.base.events import Event, Progress
from rigtune.engine.tuning.results import TrialStarted
from rigtune.engine.tuning.store.profile import Profile, read_profile
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button

LONG_RUN_SECONDS = 60  # after which its owner has probably turned away
_REDRAW_PAUSE_MS = 200  # joins the events that come together, such as a resumed run's trials
_CLOCK_MS = 15_000


class TunePage(Page):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.job: Job | None = None
        self.latest: TuningRun | None = None  # that this window started
        self._shown: TuningRun | None = None
        self._started_at = 0.0
        self._ends_at: float | None = None
        self.setup = Setup(context)
        self.problem = Banner()
        self.recheck = RecheckCard(context.host, self.problem)
        self._make_buttons()
        self._make_actions()
        self.body.addWidget(self.setup)
        self._redraw = QTimer(self, singleShot=True, interval=_REDRAW_PAUSE_MS)
        self._redraw.timeout.connect(self._refresh)
        self._clock = QTimer(self, interval=_CLOCK_MS)
        self._clock.timeout.connect(self._show_time_left)
        self.setup.reveal_wanted.connect(self.reveal)
        self.setup.start_wanted.connect(self.start)
        self.setup.last_run_wanted.connect(lambda: self._show_run(self.view.run))
        self.show_setup()

    @cached_property
    def verdict(self) -> VerdictCard:
        return VerdictCard(
            self.serve_button, self.resume_button, self.export_button, self.continue_button, self.stop_button
        )

    @cached_property
    def view(self) -> RunView:
        """Built for the first run, so that the page opens sooner."""
        tools: list[QWidget] = [self.recheck_button, self.back_button, self.new_button]
        view = RunView(self.verdict, tools, [self.problem, self.recheck])
        view.hide()
        self.body.addWidget(view)
        return view

    def show_setup(self) -> None:
        """Or the running tune, since there is one at a time."""
        if self.job and self.latest:
            self._show_run(self.latest)
            return
        if self._shown:
            self.view.hide()
            self.setup.back_button.setVisible(self._shown.profile is not None)
        self.setup.show()
        self._refresh()

    def start(self, arguments: list[str], input_text: str = "") -> None:
        if self.job:
            self.show_setup()
            self.problem.show_warning("A tune is running already. Stop it, or let it finish.")
            return
        for job in self.context.host.exclusive_jobs:
            if job.command.lane == Lane.SERVING:  # it would never give way
                job.stop()
        self.latest = TuningRun()
        self.latest.is_running = True
        self._started_at = time.monotonic()
        command = Command("Tuning", arguments, TuneResult, Lane.MEASURING, EVENTS, input_text)
        self.job = self.context.host.run(command, self._finish, self._fail)
        self.job.reported.connect(self._hear)
        self.job.ended.connect(self._end)
        self._show_run(self.latest)

    def show_profile(self, profile: Profile, origin: str, number: int | None = None) -> None:
        run = TuningRun.of_profile(profile, origin, number)
        run.is_replayed = True
        self._show_run(run)

    def open_file(self, path: Path) -> None:
        def refuse(message: str) -> None:
            if self.setup.isHidden():
                self.problem.show_error(message)
            else:
                self.setup.show_failure(message, "", None)

        origin = f"Replayed from {path}."
        in_background(self, lambda: read_profile(path), lambda profile: self.show_profile(profile, origin), refuse)

    def shut_down(self) -> None:
        self.setup.form.remember()

    def _make_buttons(self) -> None:
        self.serve_button = button("Serve now", self._serve, "primary", "play-fill", large=True)
        self.serve_button.setMinimumWidth(140)
        self.resume_button = button("Resume", self._resume, icon="arrow-clockwise", large=True)
        self.resume_button.setToolTip("Go on from the trials that are done, and confirm the result.")
        self.export_button = button("Export…", self._export, icon="export", large=True)
        self.export_button.setToolTip("A script, a systemd unit, llama-swap's config, a report and more (Ctrl+E)")
        self.continue_button = button("Continue without waiting", self._continue, large=True)
        self.stop_button = button("Stop", self._stop, icon="stop-fill", large=True)
        self.stop_button.setToolTip("The trials that are done are kept, and can be resumed.")
        self.recheck_button = button("Check for a slowdown", self._recheck, tip=RECHECK_TIP)
        self.back_button = button("Back to the running tune", self.show_setup)
        self.new_button = button("New tune", self.show_setup, icon="plus")

    def _make_actions(self) -> None:
        self._actions = {
            self.add_action("&Start tuning", self.setup.start, "Ctrl+Return"): self.setup.start_button,
            self.add_action("&New tune", self.show_setup, "Ctrl+N"): self.new_button,
            self.add_action("Ser&ve this result", self._serve): self.serve_button,
            self.add_action("&Export…", self._export, "Ctrl+E"): self.export_button,
            self.add_action("&Check for a slowdown", self._recheck): self.recheck_button,
        }

    def _show_run(self, run: TuningRun) -> None:
        if run is not self.view.run:
            self.problem.hide()
            self.recheck.hide()
        self._shown = run
        self.setup.hide()
        self.view.turn_to(run)
        self._refresh()
        self.view.show()
        self._offer_actions()

    def _refresh(self) -> None:
        if self._shown:
            self._offer_buttons(self._shown)
            self.view.refresh()
        self._offer_actions()

    def _offer_actions(self) -> None:
        for action, twin in self._actions.items():
            action.setEnabled(self.isAncestorOf(twin) and twin.isVisibleTo(self))

    def _offer_buttons(self, run: TuningRun) -> None:
        is_provisional = not (run.is_running or run.is_confirmed or run.is_only_settings)
        is_waiting = bool(self.job and "--wait" in self.job.command.arguments and not run.plan and run.notices)
        self.serve_button.setVisible(bool(run.profile and run.profile.model))
        self.export_button.setVisible(run.profile is not None)
        self.resume_button.setVisible(is_provisional and (run.number is not None or run is self.latest))
        self.stop_button.setVisible(run.is_running)
        self.continue_button.setVisible(run.is_running and is_waiting)
        self.recheck_button.setVisible(run.is_confirmed and not self.job)
        self.back_button.setVisible(bool(self.job) and not run.is_running)
        self.new_button.setVisible(not self.job)

    def _hear(self, event: Event) -> None:
        assert self.latest
        is_old_news = isinstance(event, Progress) and event.stage == self.latest.doing
        self.latest.take(event)
        if isinstance(event, TrialStarted) and event.budget_seconds:
            self._ends_at = time.monotonic() + event.budget_seconds - event.spent_seconds
            self._clock.start()
            self._show_time_left()
        # Within a trial nothing is redrawn, so that the window does not distort it.
        is_within_trial = is_old_news or (isinstance(event, Progress) and bool(self.latest.steps))
        if self.view.run is self.latest and not is_within_trial and not self._redraw.isActive():
            self._redraw.start()

    def _show_time_left(self) -> None:
        seconds_left = self._ends_at - time.monotonic() if self._ends_at else 0
        self.context.state.time_left.set(f"about {duration(seconds_left)} left" if seconds_left > 0 else "")

    def _finish(self, tuned: TuneResult) -> None:
        assert self.latest
        if tuned.profile_path:
            use = "Export gives the command." if tuned.profile.llama else "rigtune run now uses it."
            origin = f"The profile is saved as {tuned.profile_path}. {use}"
        else:
            origin = tuned.profile_error or "This result is provisional, so the earlier profile is kept."
        run = TuningRun.of_profile(tuned.profile, origin, tuned.run)
        run.notices = self.latest.notices
        self.latest = run
        self._show_run(run)
        if tuned.profile_error:
            self.problem.show_error(tuned.profile_error)
        self.context.state.last_tuned.set(tuned.profile)
        self._announce("Tuning has finished", tuned.headline())

    def _fail(self, message: str, details: str) -> None:
        assert self.job and self.latest
        if any(not trial.error for trial in self.latest.trials):
            self._show_run(self.latest)
            self.problem.show_error(message, details)
        else:
            self.setup.show_failure(message, details, self.job.error.cause)
        self._announce("Tuning has failed", message)

    def _end(self) -> None:
        assert self.latest
        self.job = None
        self.latest.is_running = False
        self._ends_at = None
        self._clock.stop()
        self._show_time_left()
        if self.view.run is self.latest and not self.latest.baseline:  # there is nothing to show
            self.show_setup()
        self._refresh()

    def _announce(self, title: str, text: str) -> None:
        was_stopped = self.job is not None and self.job.is_stopping
        if not was_stopped and time.monotonic() - self._started_at >= LONG_RUN_SECONDS:
            notify(self.window(), title, text)

    def _stop(self) -> None:
        if self.job:
            self.job.stop()

    def _continue(self) -> None:
        if not self.job:
            return
        command = self.job.command
        arguments = [word for word in command.arguments if word != "--wait"]
        self.job.ended.connect(lambda: self.start(arguments, command.input_text))
        self.job.cancel()

    def _resume(self) -> None:
        number = self.view.run.number
        self.start(["tune", f"--resume={number}" if number else "--resume"])

    def _serve(self) -> None:
        self.context.serve(self.view.run.profile)

    def _export(self) -> None:
        if self.view.run.profile:
            ExportDialog(self.view.run.profile, self.context, self).open()

    def _recheck(self) -> None:
        if self.view.run.profile:
            self.recheck.check(self.view.run.profile)
