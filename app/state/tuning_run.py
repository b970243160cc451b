"""One tuning run as the window knows it: built from its events as they come, or from its profile afterwards."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from rigtune.app.state.candidates import SUBJECTS, Candidate, changes_from_nearest, name_of
from rigtune.engine.base.events import Event, Notice, Progress
from rigtune.engine.base.units import counted
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import (
    Goal,
    MemoryLimit,
    Outcome,
    Trial,
    TrialEnded,
    TrialStarted,
    TuningPlan,
    describe_changes,
)
from rigtune.engine.tuning.stages import HELD_OUT_STAGES, TrialStage
from rigtune.engine.tuning.store.profile import Profile

EVENTS = (TuningPlan, MemoryLimit, TrialStarted, TrialEnded)
_RECENT_LEADERS = 6  # that a new candidate may be a variation of


@dataclass(frozen=True)
class Step:
    """A trial, with when it ended and what led then."""

    trial: Trial
    at: float  # seconds, or its number in a record that has no times
    leader: Trial | None
    took_the_lead: bool


@dataclass(frozen=True)
class StageSummary:
    stage: TrialStage
    state: Literal["done", "running", "waiting"]
    text: str


def is_searched(trial: Trial) -> bool:
    return trial.stage not in (*HELD_OUT_STAGES, TrialStage.FULL_CONTEXT)


class TuningRun:
    def __init__(self) -> None:
        self.is_running = False
        self.is_replayed = False
        self.origin = ""  # a sentence on where it came from, or where it was saved
        self.number: int | None = None  # in the history
        self.profile: Profile | None = None
        self.plan: TuningPlan | None = None
        self.goal: Goal = "request"
        self.workload = Workload()
        self.steps: list[Step] = []
        self.has_times = True
        self.current: TrialStarted | None = None
        self.doing = "Starting"
        self.notices: list[Notice] = []
        self._limit_tps: float | None = None
        self._candidates: dict[object, Candidate] = {}
        self._earlier_seconds = 0.0  # of the sittings before a resumed one

    @classmethod
    def of_profile(cls, profile: Profile, origin: str, number: int | None = None) -> "TuningRun":
        run = cls()
        run.origin = origin
        run.number = number
        run.profile = profile
        outcome = profile.measurements
        if outcome:
            run.goal = outcome.goal
            run.workload = outcome.workload
            if outcome.ceiling_share and outcome.best.decode_tps:
                run._limit_tps = outcome.best.decode_tps / outcome.ceiling_share
            for trial in outcome.trials:
                run._add(trial)
        return run

    def take(self, event: Event) -> None:
        match event:
            case TuningPlan():
                self.plan = event
                self.goal = event.goal
                self.workload = event.workload
            case MemoryLimit():
                self._limit_tps = event.decode_tps
            case TrialStarted():
                self.current = event
            case TrialEnded():
                self._add(event.trial)
            case Progress():
                self.doing = event.stage
            case Notice():
                self.notices.append(event)

    @property
    def outcome(self) -> Outcome | None:
        return self.profile.measurements if self.profile else None

    @property
    def is_confirmed(self) -> bool:
        return self.outcome is not None and self.outcome.verdict != "provisional"

    @property
    def is_only_settings(self) -> bool:
        """As in a profile that was written by hand."""
        return self.profile is not None and self.outcome is None

    @property
    def trials(self) -> list[Trial]:
        return [step.trial for step in self.steps]

    @property
    def candidates(self) -> list[Candidate]:
        return list(self._candidates.values())

    @property
    def baseline(self) -> Trial | None:
        if self.outcome:
            return self.outcome.baseline
        return next((each.pooled for each in self._candidates.values() if not each.pooled.error), None)

    @property
    def best(self) -> Trial | None:
        """What the verdict says to use, or until there is one, the fastest so far."""
        if self.outcome:
            return self.outcome.best
        return self.steps[-1].leader if self.steps else None

    @property
    def limit_tps(self) -> float | None:
        """None once it has been passed, as a model that fits a cache, or speculation, can."""
        reached_tps = self.best.decode_tps if self.best else None
        return self._limit_tps if self._limit_tps and self._limit_tps >= (reached_tps or 0) else None

    @property
    def budget_end(self) -> float:
        """On the steps' clock, or 0 if it is not known."""
        return self._earlier_seconds + self.current.budget_seconds if self.is_running and self.current else 0

    def gain(self, trial: Trial) -> float | None:
        """Over the baseline, on the goal."""
        if not self.baseline or not trial.decode_tps:
            return None
        return self._seconds(self.baseline) / self._seconds(trial) - 1

    def leads(self) -> list[tuple[str, float]]:
        """What each leader on the way to the present one changed, and what it gained over the one before."""
        path: list[object] = []
        for step in self.steps:
            if step.leader and step.leader.settings in path:  # those that came after it were only lucky
                del path[path.index(step.leader.settings) + 1 :]
            elif step.leader:
                path.append(step.leader.settings)
        leaders = [self._candidates[settings].pooled for settings in path]
        return [
            (describe_changes(before.settings, after.settings), self._seconds(before) / self._seconds(after) - 1)
            for before, after in pairwise(leaders)
        ]

    def stages(self) -> list[StageSummary]:
        """Those that ran, in the order that they began, and those still to come."""
        ran = list(dict.fromkeys(step.trial.stage for step in self.steps))
        order = [*ran]
        running = self.current.stage if self.is_running and self.current else None
        if running:
            order.append(running)
        if self.is_running:
            order += [stage for stage in self._planned() if running not in HELD_OUT_STAGES or stage in HELD_OUT_STAGES]
        summaries = []
        for stage in dict.fromkeys(order):
            if stage == running:
                summaries.append(StageSummary(stage, "running", self._progress_of(stage)))
            elif stage in ran:
                summaries.append(StageSummary(stage, "done", self._finding_of(stage)))
            else:
                count = self.plan.stages.get(stage) if self.plan else None
                summaries.append(StageSummary(stage, "waiting", f"{count} to try" if count else ""))
        return summaries

    def _planned(self) -> list[TrialStage]:
        searched = [TrialStage(name) for name in self.plan.stages] if self.plan else []
        soak = [TrialStage.SOAK] if self.plan and self.plan.soak_seconds else []
        return [TrialStage.BASELINE, *searched, TrialStage.CONFIRM, *soak]

    def _progress_of(self, stage: TrialStage) -> str:
        return f"trial {1 + sum(step.trial.stage == stage for step in self.steps)}"

    def _finding_of(self, stage: TrialStage) -> str:
        trials = [step.trial for step in self.steps if step.trial.stage == stage]
        if all(trial.error for trial in trials):
            return "failed"
        if stage == TrialStage.BASELINE and self.baseline:
            return f"{self.baseline.decode_tps:.1f} tokens/s"
        if stage == TrialStage.CONFIRM and self.outcome and self.outcome.pairs:
            return counted(self.outcome.pairs, "fresh pair")
        if stage == TrialStage.HOT and self.outcome and self.outcome.hot_gain is not None:
            return f"{self.outcome.hot_gain:+.0%} when hot"
        best = self.best
        if best and is_searched(trials[0]):
            tried = {name for each in self.candidates if each.pooled.backend == best.backend for name in each.changed}
            varied = [name for name in SUBJECTS.get(stage, ()) if name in tried]
            is_set = [name for name in varied if getattr(best.settings, name) is not None]
            varied = is_set or varied[:1]
            if varied:
                return name_of(best.settings, varied, stage)
        return counted(len(trials), "trial")

    def _seconds(self, trial: Trial) -> float:
        return trial.seconds(self.goal, self.workload)

    def _add(self, trial: Trial) -> None:
        before = self.steps[-1].leader if self.steps else None
        leader = before
        if is_searched(trial):
            self._add_candidate(trial)
            working = (each.pooled for each in self._candidates.values() if not each.pooled.error)
            leader = min(working, key=self._seconds, default=None)
        is_new = leader is not None and (before is None or before.settings != leader.settings)
        took_the_lead = is_new and leader is not None and leader.settings == trial.settings
        at = self._time_of(trial)
        self.steps.append(Step(trial, at, leader, took_the_lead))

    def _add_candidate(self, trial: Trial) -> None:
        if trial.settings in self._candidates:
            self._candidates[trial.settings].add(trial)
            return
        leaders = [step.trial for step in self.steps if step.took_the_lead][-_RECENT_LEADERS:]
        earlier = [*reversed(leaders), *(step.trial for step in (*self.steps[:1], *self.steps[-1:]))]
        changed = changes_from_nearest(trial.settings, [each.settings for each in earlier])
        self._candidates[trial.settings] = Candidate(copy.copy(trial), changed)

    def _time_of(self, trial: Trial) -> float:
        if trial.ended_seconds is None and self.has_times:  # a record of an earlier release, perhaps resumed since
            self.has_times = False
            self.steps = [Step(s.trial, number, s.leader, s.took_the_lead) for number, s in enumerate(self.steps, 1)]
        if trial.ended_seconds is None or not self.has_times:
            return len(self.steps) + 1
        last = self.steps[-1].at if self.steps else 0.0
        is_resumed = bool(self.steps) and trial.stage == TrialStage.BASELINE
        if is_resumed and self._earlier_seconds + trial.ended_seconds < last:
            self._earlier_seconds = last
        return max(last, self._earlier_seconds + trial.ended_seconds)
