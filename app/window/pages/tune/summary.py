"""A run at a glance: its stages, its verdict, and four charts of how it got there."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from rigtune.app.state.tuning_run import TuningRun
from rigtune.app.window.pages.tune import pictures
from rigtune.app.window.pages.tune.verdict import VerdictCard
from rigtune.app.window.pages.tune.wording import goal_of, stage_name
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import counted
from rigtune.widgets.charts.line_chart import LineChart
from rigtune.widgets.parts.badges import Mark
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import column, row
from rigtune.widgets.theme import theme
from rigtune.widgets.tuning.candidate_bars import CandidateBars
from rigtune.widgets.tuning.stage_strip import Stage, StageStrip
from rigtune.widgets.tuning.time_bars import TimeBars
from rigtune.widgets.tuning.waterfall import Waterfall

_LEFT_SHARE = 43
_RIGHT_SHARE = 57
_LEFT_LEAST_WIDTH = 460


class Summary(QWidget):
    trials_wanted = Signal()

    def __init__(self, verdict: VerdictCard) -> None:
        super().__init__()
        self.verdict = verdict
        self.stages = StageStrip()
        self.progress = LineChart("Best so far")
        self.candidates = CandidateBars()
        self.gains = Waterfall()
        self.times = TimeBars()
        self._all_trials = button("", self.trials_wanted.emit, "link")
        self._time_mark = Mark()
        estimate = Mark("estimated", "From the search's trials, each change on top of those before it.")
        self._stages_card = Card()
        self._progress_card = Card("Best so far", "", Mark())
        self._candidates_card = Card("Candidates", "", self._all_trials)
        self._gains_card = Card("What each setting gained", "", estimate)
        self._times_card = Card("Where a token\N{RIGHT SINGLE QUOTATION MARK}s time goes", "", self._time_mark)
        self._lay_out()

    def show_run(self, run: TuningRun, phase: Phase) -> None:
        self.verdict.show_run(run)
        self.stages.show_stages([Stage(stage_name(each.stage), each.state, each.text) for each in run.stages()])
        self._stages_card.setVisible(bool(self.stages.stages))
        self.progress.show_plot(pictures.progress_plot(run, phase))
        self._progress_card.subtitle.setText(f"{phase}, tokens/s")
        self.candidates.show_bars(pictures.candidate_bars(run, phase))
        count = len(run.candidates)
        which = f"{pictures.MOST_BARS} of {count}: " if count > pictures.MOST_BARS else ""
        self._candidates_card.subtitle.setText(f"{which}{phase}, tokens/s, with 95% intervals")
        self._all_trials.setText(f"All {counted(len(run.steps), 'trial')}")
        self._all_trials.setVisible(len(run.steps) > 1)
        for card in (self._progress_card, self._candidates_card, self._gains_card, self._times_card):
            card.setVisible(not run.is_only_settings)
        self._show_gains(run)
        self._show_times(run, phase)

    def _show_gains(self, run: TuningRun) -> None:
        empty_text = "Nothing beat the baseline." if run.is_confirmed else "No change has been taken up yet."
        self.gains.show_columns(pictures.gain_columns(run), empty_text)
        self._gains_card.subtitle.setText(
            f"speed on {goal_of(run)}" if run.goal == "request" else f"{run.goal}, tokens/s"
        )

    def _show_times(self, run: TuningRun, phase: Phase) -> None:
        contenders = pictures.contenders_of(run)
        self._times_card.subtitle.setText(f"{phase}, milliseconds")
        if contenders and all(trial.breakdown.get(phase) for trial in contenders.values()):
            self.times.show_rows({name: pictures.timed_shares(t.breakdown[phase]) for name, t in contenders.items()})
            self._time_mark.show_basis("measured", "The engine timed each step.")
        elif contenders and phase == Phase.DECODE and run.limit_tps:
            speeds = {name: trial.decode_tps for name, trial in contenders.items() if trial.decode_tps}
            self.times.show_rows({name: pictures.estimated_shares(tps, run.limit_tps) for name, tps in speeds.items()})
            self._time_mark.show_basis("estimated", "From the bytes that a token reads, and the measured bandwidth.")
        else:
            why = "It comes with the verdict." if run.is_running else "This run has no timing of a token's steps."
            self.times.show_rows({}, why)
            self._time_mark.show_basis("unavailable", why)

    def _lay_out(self) -> None:
        self._stages_card.body.addWidget(self.stages)
        self._stages_card.body.setContentsMargins(theme.space.padding, 11, theme.space.padding, 9)
        self._progress_card.body.addWidget(self.progress, 1)
        self._candidates_card.body.addWidget(self.candidates, 1)
        self._gains_card.body.addWidget(self.gains, 1)
        self._times_card.body.addWidget(self.times)
        for card in (self.verdict, self._candidates_card):
            card.setMinimumWidth(_LEFT_LEAST_WIDTH)
        gap = theme.space.gap
        explanations = column((self._gains_card, 1), self._times_card, spacing=gap)
        upper = row((self.verdict, _LEFT_SHARE), (self._progress_card, _RIGHT_SHARE), spacing=gap)
        lower = row((self._candidates_card, _LEFT_SHARE), (explanations, _RIGHT_SHARE), spacing=gap)
        self.setLayout(column(self._stages_card, (upper, 3), (lower, 5), spacing=gap))
