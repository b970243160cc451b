"""Searches one back end's settings a stage at a time, spending repeats where the race is close."""

import math
from collections.abc import Callable

from rigtune.engine.tuning.estimates import Estimates
from rigtune.engine.tuning.ledger import TrialRunner
from rigtune.engine.tuning.results import Goal
from rigtune.engine.tuning.space import Config, Space, Stage

_TIE = 0.01  # a smaller lead is not worth a change, more memory or more threads
_SAME_MEMORY = 1.15
_MOST_RACE_ROUNDS, _MOST_RACERS = 4, 3
_CLOSE = 1.7  # standard errors
_PATIENCE, _PATIENCE_SECONDS = 4, 15.0


def candidates_of(space: Space) -> list[Config]:
    """What would be tried if the start stayed the best."""
    return list(dict.fromkeys(settings for stage in space.stages() for settings in stage.vary(space.start)))


class Search:
    def __init__(
        self,
        runner: TrialRunner,
        space: Space,
        estimates: Estimates,
        goal: Goal,
        seconds_left: Callable[[Config], float],
    ) -> None:
        """`seconds_left` is what the search may still spend, if those settings are to be confirmed."""
        self._runner, self._space, self._estimates, self._goal = runner, space, estimates, goal
        self._seconds_left = seconds_left
        self.path: list[Config] = [space.start]  # each best so far
        self.untried: set[Config] = set()

    @property
    def best(self) -> Config:
        return self.path[-1]

    def run(self) -> None:
        stages = self._space.stages()
        if self.best not in self._estimates.trials and not self._try("start", self.best, 2):
            return
        for index, stage in enumerate(stages):
            candidates = list(dict.fromkeys([self.best, *stage.vary(self.best)]))
            # Those that need no loading go first.
            candidates.sort(key=lambda settings: self._runner.backend.switch_seconds(self.best, settings) > 0)
            later = {other for each in stages[index + 1 :] for other in each.vary(self.best)} - {
                *self._estimates.trials
            }
            later_seconds = sum(self._cost_seconds(self.best, other, 1) for other in later)
            repeats = (
                2
                if self._seconds_left(self.best) > 2 * later_seconds + 3 * len(candidates) * self._own_seconds()
                else 1
            )
            for settings in candidates:
                if settings not in self._estimates.trials:
                    self._try(stage.name, settings, repeats)
            working = [settings for settings in candidates if self._estimates.works(settings)]
            # Repeats may take this stage's share of what the later ones do not need.
            share = len(candidates) / (len(candidates) + len(later))
            self._race(stage, working, share * (self._seconds_left(self.best) - later_seconds))
            self._choose(stage, working)

    def _race(self, stage: Stage, candidates: list[Config], seconds: float) -> None:
        until = self._runner.spent_seconds + seconds
        for _ in range(_MOST_RACE_ROUNDS):
            racers = [racer for goal in stage.phases or (self._goal,) for racer in self._close(candidates, goal)]
            racers = sorted(dict.fromkeys(racers), key=lambda settings: settings != self._runner.loaded)
            costs = (self._cost_seconds(racers[n - 1], settings, 3) for n, settings in enumerate(racers))
            if not racers or self._runner.spent_seconds + sum(costs) > until:
                return
            for settings in racers:
                self._try(stage.name, settings, 3)

    def _close(self, candidates: list[Config], objective: Goal) -> list[Config]:
        """The leader and those that may truly be ahead of it by more than a tie, or nobody."""
        score, doubt = self._estimates.score, self._estimates.doubt
        distinct = {score(settings, objective): settings for settings in candidates if self._estimates.works(settings)}
        if len(distinct) < 2:
            return []
        leader, *others = (distinct[key] for key in sorted(distinct, reverse=True))

        def may_lead(other: Config) -> bool:
            margin = _CLOSE * math.hypot(doubt(leader, objective), doubt(other, objective))
            return score(other, objective) + margin > score(leader, objective) + _TIE

        close = list(filter(may_lead, others))[: _MOST_RACERS - 1]
        return [leader, *close] if close else []

    def _choose(self, stage: Stage, candidates: list[Config]) -> None:
        candidates = [settings for settings in candidates if self._estimates.works(settings)]
        if not candidates:
            return
        if stage.phases and len(stage.phases) == 2:  # each phase takes its own best count
            decoder, reader = self._leader(candidates, "decode"), self._leader(candidates, "prompt")
            if decoder != reader:
                both = self._space.with_threads(self.best, decoder.threads, reader.batch_threads or reader.threads)
                if self._estimates.works(both) or (
                    both not in self._estimates.trials and self._try(stage.name, both, 1)
                ):
                    return self._advance(both)
        self._advance(
            self._leader(candidates, stage.phases[0] if stage.phases and len(stage.phases) == 1 else self._goal)
        )

    def _advance(self, settings: Config) -> None:
        if settings != self.best:
            self.path.append(settings)

    def _leader(self, candidates: list[Config], objective: Goal) -> Config:
        scores = {settings: self._estimates.score(settings, objective) for settings in candidates}
        tied = [settings for settings, score in scores.items() if score >= max(scores.values()) - _TIE]
        memory = {settings: self._estimates.trials[settings].memory_bytes or 0 for settings in tied}

        def thrift(settings: Config) -> tuple[bool, int, bool, float]:
            decode, prompt = settings.threads or 0, settings.batch_threads or settings.threads or 0
            threads = {"decode": decode, "prompt": prompt}.get(objective, decode + prompt)
            wasteful = memory[settings] > _SAME_MEMORY * min(memory.values())
            return wasteful, threads, settings != self.best, -scores[settings]

        return min(tied, key=thrift)

    def _try(self, stage: str, settings: Config, repeats: int) -> bool:
        """Run a trial, unless it would eat the time set aside for confirming."""
        cost_seconds, left_seconds = (
            self._cost_seconds(self._runner.loaded, settings, repeats),
            self._seconds_left(settings),
        )
        if cost_seconds > left_seconds:
            self.untried |= {settings} - self._estimates.trials.keys()
            return False
        patience_seconds = _PATIENCE * self._cost_seconds(None, settings, repeats) + _PATIENCE_SECONDS
        if not self._estimates.rates(self.best):  # the first of its back end, whose loading nothing foretells
            patience_seconds = math.inf
        limit_seconds = min(patience_seconds, left_seconds + 0.05 * self._runner.budget_seconds + 1)
        self._estimates.add(trial := self._runner.measure(stage, settings, repeats, limit_seconds))
        return not trial.error

    def _own_seconds(self) -> float:
        return self._cost_seconds(self.best, self.best, 1)

    def _cost_seconds(self, before: Config, settings: Config, repeats: int) -> float:
        rates = self._estimates.rates(settings) or self._estimates.rates(self.best)
        running_seconds = self._runner.run_seconds(rates, repeats) if rates else 0.0
        return self._runner.backend.switch_seconds(before, settings) + running_seconds
