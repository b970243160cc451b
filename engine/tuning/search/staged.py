"""Searches one back end's settings a stage at a time, spending repeats where the race is close."""

import math
from collections.abc import Callable
from typing import Generic

from rigtune.engine.base.phase import Phase
from rigtune.engine.tuning.results import Goal
from rigtune.engine.tuning.search.estimates import Estimates
from rigtune.engine.tuning.search.space import C, Config, Space, Stage, prompt_threads
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.stages import TrialStage

_TIE = 0.01  # a smaller lead is not worth a change, more memory or more threads
_SAME_MEMORY = 1.15
_MOST_RACE_ROUNDS = 4
_MOST_RACERS = 3
_RACE_REPEATS = 3
_CLOSE = 1.7  # standard errors
_PATIENCE = 4  # a trial has hung once it has taken this many times its expected time, and these seconds more
_PATIENCE_SECONDS = 15.0
_OVERRUN_SHARE = 0.05  # of the budget


def candidates_of(space: Space[C]) -> list[C]:
    """What would be tried if the start stayed the best."""
    return list(dict.fromkeys(settings for stage in space.stages() for settings in stage.vary(space.start)))


class Search(Generic[C]):
    def __init__(
        self,
        runner: TrialRunner,
        space: Space[C],
        estimates: Estimates,
        goal: Goal,
        seconds_left: Callable[[C], float],
    ) -> None:
        """`seconds_left` is what the search may still spend, if those settings are to be confirmed."""
        self._runner = runner
        self._space = space
        self._estimates = estimates
        self._goal = goal
        self._seconds_left = seconds_left
        self.path: list[C] = [space.start]  # each best so far
        self.untried: dict[C, TrialStage] = {}  # for lack of time
        self.cut_off: dict[C, TrialStage] = {}  # their trials may have failed only because the time was up

    @property
    def best(self) -> C:
        return self.path[-1]

    def run(self) -> None:
        stages = self._space.stages()
        if self.best not in self._estimates.trials and not self._try(TrialStage.START, self.best, 2):
            return
        for index, stage in enumerate(stages):
            candidates = list(dict.fromkeys([self.best, *stage.vary(self.best)]))
            # Those that need no loading go first.
            candidates.sort(key=lambda settings: self._runner.backend.switch_seconds(self.best, settings) > 0)
            later = {other for each in stages[index + 1 :] for other in each.vary(self.best)}
            later = {other for other in later if other not in self._estimates.trials}
            later_seconds = sum(self._cost_seconds(self.best, other, 1) for other in later)
            own_seconds = len(candidates) * self._cost_seconds(self.best, self.best, 1)
            has_ample_time = self._seconds_left(self.best) > 2 * later_seconds + 3 * own_seconds
            repeats = 2 if has_ample_time else 1
            for settings in candidates:
                if settings not in self._estimates.trials:
                    self._try(stage.kind, settings, repeats)
            working = [settings for settings in candidates if self._estimates.works(settings)]
            # Repeats may take this stage's share of what the later ones do not need.
            share = len(candidates) / (len(candidates) + len(later))
            self._race(stage, working, share * (self._seconds_left(self.best) - later_seconds))
            self._choose(stage, working)

    def find_challenger(self) -> bool:
        """Go on with what there was no time for, until one works. With nothing to confirm, no time is set aside."""
        untried = {
            settings: stage for settings, stage in self.untried.items() if settings not in self._estimates.trials
        }
        for settings, stage in (untried | self.cut_off).items():
            if self._try(stage, settings, 1, may_use_reserve=True):
                if self._estimates.score(settings, self._goal) > self._estimates.score(self.best, self._goal):
                    self._advance(settings)
                return True
        return False

    def _race(self, stage: Stage[C], candidates: list[C], seconds: float) -> None:
        until = self._runner.spent_seconds + seconds
        for _ in range(_MOST_RACE_ROUNDS):
            racers = [racer for goal in stage.phases or (self._goal,) for racer in self._close(candidates, goal)]
            racers = sorted(dict.fromkeys(racers), key=lambda settings: settings != self._runner.loaded)
            costs = (self._cost_seconds(racers[n - 1], settings, _RACE_REPEATS) for n, settings in enumerate(racers))
            if not racers or self._runner.spent_seconds + sum(costs) > until:
                return
            for settings in racers:
                self._try(stage.kind, settings, _RACE_REPEATS)

    def _close(self, candidates: list[C], objective: Goal | Phase) -> list[C]:
        """The leader and those that may truly be ahead of it by more than a tie, or nobody."""
        score = self._estimates.score
        error = self._estimates.standard_error
        distinct = {score(settings, objective): settings for settings in candidates if self._estimates.works(settings)}
        if len(distinct) < 2:
            return []
        leader, *others = (distinct[key] for key in sorted(distinct, reverse=True))

        def may_lead(other: C) -> bool:
            margin = _CLOSE * math.hypot(error(leader, objective), error(other, objective))
            return score(other, objective) + margin > score(leader, objective) + _TIE

        close = list(filter(may_lead, others))[: _MOST_RACERS - 1]
        return [leader, *close] if close else []

    def _choose(self, stage: Stage[C], candidates: list[C]) -> None:
        candidates = [settings for settings in candidates if self._estimates.works(settings)]
        if not candidates:
            return
        phases = stage.phases or ()
        if len(phases) == 2:  # each phase takes its own best count
            decoder = self._leader(candidates, Phase.DECODE)
            reader = self._leader(candidates, Phase.PROMPT)
            if decoder != reader:
                both = self._space.with_threads(self.best, decoder.threads, prompt_threads(reader))
                if both not in self._estimates.trials:
                    self._try(stage.kind, both, 1)
                if self._estimates.works(both):
                    self._advance(both)
                    return
        self._advance(self._leader(candidates, phases[0] if len(phases) == 1 else self._goal))

    def _advance(self, settings: C) -> None:
        if settings != self.best:
            self.path.append(settings)

    def _leader(self, candidates: list[C], objective: Goal | Phase) -> C:
        scores = {settings: self._estimates.score(settings, objective) for settings in candidates}
        tied = [settings for settings, score in scores.items() if score >= max(scores.values()) - _TIE]
        memory = {settings: self._estimates.trials[settings].memory_bytes or 0 for settings in tied}

        def thrift(settings: C) -> tuple[bool, int, bool, float]:
            decode = settings.threads or 0
            prompt = prompt_threads(settings) or 0
            by_phase: dict[str, int] = {Phase.DECODE: decode, Phase.PROMPT: prompt}
            threads = by_phase.get(objective, decode + prompt)
            wasteful = memory[settings] > _SAME_MEMORY * min(memory.values())
            return wasteful, threads, settings != self.best, -scores[settings]

        return min(tied, key=thrift)

    def _try(self, stage: TrialStage, settings: C, repeats: int, may_use_reserve: bool = False) -> bool:
        """Run a trial, unless it would eat the time set aside for confirming."""
        runner = self._runner
        left_seconds = runner.seconds_left if may_use_reserve else self._seconds_left(settings)
        # A verdict needs a challenger. Where no limit was set, the first is tried whatever the time.
        working = [other for other in self._estimates.trials if self._estimates.works(other)]
        is_needed = not runner.budget_is_limit and len(working) < 2
        if self._cost_seconds(runner.loaded, settings, repeats) > left_seconds and not is_needed:
            if settings not in self._estimates.trials:
                self.untried[settings] = stage
            return False
        limit_seconds = _PATIENCE * self._cost_seconds(None, settings, repeats) + _PATIENCE_SECONDS
        if rates := self._estimates.rates(self.best):
            limit_seconds += _PATIENCE * runner.fill_seconds(settings, rates)
        allowed_seconds = left_seconds + _OVERRUN_SHARE * runner.budget_seconds + 1
        if is_needed:
            allowed_seconds = max(allowed_seconds, limit_seconds)
        if not self._estimates.rates(self.best):  # the first of its back end, whose loading nothing foretells
            limit_seconds = math.inf
        started = runner.spent_seconds
        trial = runner.measure(stage, settings, repeats, min(limit_seconds, allowed_seconds))
        self._estimates.add(trial)
        self.cut_off.pop(settings, None)
        if trial.error and allowed_seconds < limit_seconds and runner.spent_seconds - started >= allowed_seconds:
            self.cut_off[settings] = stage
        return not trial.error

    def _cost_seconds(self, before: Config | None, settings: C, repeats: int) -> float:
        rates = self._estimates.rates(settings) or self._estimates.rates(self.best)
        running_seconds = self._runner.run_seconds(settings, rates, repeats) if rates else 0.0
        return self._runner.backend.switch_seconds(before, settings) + running_seconds
