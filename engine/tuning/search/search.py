"""Searches one build's settings. After an opening, each trial is the one with the most expected gain for its cost."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, Generic

import numpy as np

from rigtune.engine.base.declarations import differences
from rigtune.engine.tuning.results import Goal, Trial
from rigtune.engine.tuning.search.beliefs.failures import chances_of_working
from rigtune.engine.tuning.search.beliefs.prospects import Prospects
from rigtune.engine.tuning.search.beliefs.surrogate import (
    MAJOR_STAGES,
    THREAD_SETTINGS,
    Floats,
    Foreknowledge,
    Surrogate,
)
from rigtune.engine.tuning.search.estimates import Estimates
from rigtune.engine.tuning.search.space import BOTH_PHASES, C, Config, Space, Stage, engine_of, prompt_threads
from rigtune.engine.tuning.search.trade import Estimated
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.stages import TrialStage

# Tried in full, first: what was asked for, and every placement and set of cores, since any may be the best.
_OPENING = (TrialStage.START, TrialStage.ASKED_FOR, TrialStage.GRID, TrialStage.PLACEMENT, TrialStage.CORES)
_PLACEMENT_SHARE = 0.5  # of the search's time, beyond which placements must earn their trials like the rest
_THREADS: Stage[Any] = Stage(TrialStage.THREADS, lambda settings: [])
_LEAST_GAIN = 0.001  # for which a trial is run
_COST_POWER = 0.5  # a trial that costs four times as much must promise twice the gain
_PROVING_SHARE = 0.5  # of an untried leader's lead, which counts as the gain of trying it
_RIVALS = 3
_MOST_RANKED = 24
_PRICE_OF_A_CHANGE = 0.002
_PRICE_OF_THREADS = 0.01  # for each factor of e
_TIE = 0.01  # a smaller lead is not worth more memory
_SAME_MEMORY = 1.15
_MOST_TRIALS = 30  # or more in a large space. A machine that drifts would leave some doubt for ever
_PAIRED = 2  # of each phase's most promising thread counts
_AMPLE_TRIALS = 20
_PATIENCE = 4  # a trial has hung once it has taken this many times its expected time, and these seconds more
_PATIENCE_SECONDS = 15.0
_OVERRUN_SHARE = 0.05  # of the budget
_SURE = 3.0  # standard deviations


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
        foreknowledge: Foreknowledge,
    ) -> None:
        """`seconds_left` is what the search may still spend, if those settings are to be confirmed."""
        self._runner = runner
        self._space = space
        self._estimates = estimates
        self._goal = goal
        self._seconds_left = seconds_left
        self._surrogate = Surrogate(space, foreknowledge)
        self._with_threads = cache(space.with_threads)
        self._prices = cache(self._prices_of)
        self._stages: dict[C, TrialStage] = {}  # that first offered each candidate
        self._thread_axes: dict[C, tuple[list[C], list[C]]] = {}  # by anchor: with other decode threads, and prompt
        self._pool: list[C] = []  # the candidates of the last step
        self.start = space.start
        self.best = space.start
        self.untried: dict[C, TrialStage] = {}  # for lack of time
        self.cut_off: dict[C, TrialStage] = {}  # their trials may have failed only because the time was up

    def run(self) -> None:
        for trial in self.trials():
            self._surrogate.meet(Stage(trial.stage, lambda settings: []), self.best, trial.settings)
        if self.best not in self._estimates.trials:
            self._try(TrialStage.START, self.best, 2)
        if not self._working():
            return
        try:
            for stage in self._space.stages():
                if stage.kind in _OPENING:
                    self._open(stage)
            most_trials = max(_MOST_TRIALS, len(candidates_of(self._space)) + _MOST_TRIALS // 3)
            while self._working() and len(self.trials()) < most_trials and self._step():
                pass
        finally:  # a provisional result too is the best of all that was tried
            if self._working():
                self._choose(self.prospects())

    def find_challenger(self) -> bool:
        """Go on with what there was no time for, until one works. With nothing to confirm, no time is set aside."""
        untried = {
            settings: stage for settings, stage in self.untried.items() if settings not in self._estimates.trials
        }
        for settings, stage in (untried | self.cut_off).items():
            if self._try(stage, settings, 1, may_use_reserve=True):
                self._choose(self.prospects())
                return True
        return False

    def prospects(self, candidates: list[C] | None = None) -> Prospects[C]:
        """Of the settings that work, and of any other candidates."""
        working = self._working()
        candidates = list(dict.fromkeys([*working, *(candidates or [])]))
        beliefs = self._surrogate.believe([trial for trial in self.trials() if not trial.error], candidates)
        prices = dict(zip(BOTH_PHASES, np.array(list(map(self._prices, candidates))).T, strict=True))
        return Prospects(candidates, len(working), beliefs, self._goal, self._runner.workload, prices)

    def ranked(self) -> list[C]:
        """The settings that work, best first. Last come those laid out like any that a full context overfilled."""
        if not self._working():
            return []
        prospects = self.prospects()
        outline = self._surrogate.outline
        doubtful = {outline(trial.settings) for trial in self.trials() if trial.stage == TrialStage.FULL_CONTEXT}

        def merit(settings: C) -> tuple[bool, bool, float]:
            return outline(settings) not in doubtful, settings == self.best, prospects.score(settings)

        return sorted(prospects.candidates, key=merit, reverse=True)

    def estimated(self, wanted: list[C] | None = None) -> list[Estimated]:
        """Speeds with much of the noise taken out. By default, those of all the settings that work."""
        if not self._working():
            return []
        prospects = self.prospects(wanted)
        prompt_tps, decode_tps = (np.exp(prospects.beliefs[phase].means).tolist() for phase in BOTH_PHASES)
        places = [prospects.places[settings] for settings in wanted or prospects.candidates]
        return [Estimated(prospects.candidates[place], prompt_tps[place], decode_tps[place]) for place in places]

    def changes_by_stage(self, settings: C) -> list[list[str]]:
        """The names of what differs from the start: where the weights lie, each phase's threads, and then the rest."""
        stage_of = self._surrogate.stage_of

        def order(name: str) -> tuple[bool, bool]:
            return stage_of(name) not in MAJOR_STAGES, name not in THREAD_SETTINGS

        groups: dict[str, list[str]] = defaultdict(list)
        for name in sorted(differences(self.start, settings), key=order):
            groups[stage_of(name) or name].append(name)
        if "cores" in groups and "batch_threads" in groups:  # SMT came with the count
            groups["batch_threads"] += groups.pop("cores")
        return list(groups.values())

    def is_sure_of(self, settings: C, other: C) -> bool:
        """Whether the search's own trials leave little doubt that the first settings are the faster."""
        prospects = self.prospects([settings, other])
        lead = prospects.speeds[prospects.places[settings]] - prospects.speeds[prospects.places[other]]
        return bool(lead > _SURE * prospects.doubts(other)[prospects.places[settings]])

    def _open(self, stage: Stage[C]) -> None:
        is_replayed = any(trial.stage == stage.kind for trial in self._runner.replayed)
        origin = self.best
        candidates = stage.vary(origin)
        until = math.inf
        if stage.kind in (TrialStage.PLACEMENT, TrialStage.CORES) and candidates:
            if is_replayed:  # from settings that have since been bettered
                return
            candidates = sorted(candidates, key=self.prospects(candidates).score, reverse=True)
            until = self._runner.spent_seconds + _PLACEMENT_SHARE * self._seconds_left(origin)
        for settings in self._offered(stage, origin, candidates):
            if settings not in self._estimates.trials:
                self._try(stage.kind, settings, self._repeats(settings, len(candidates)))
            if self._runner.spent_seconds > until:
                break
        if candidates:
            self._choose(self.prospects())

    def _step(self) -> bool:
        """Run the next trial, if one is worth its time and there is that time."""
        self._pool = self._neighbours(self._anchors())
        prospects = self.prospects(self._pool)
        self._pool += self._thread_pairs(prospects, self._gains(prospects))
        prospects = self.prospects(self._pool)
        gains = self._gains(prospects)
        worthwhile = self._shortlist(prospects, gains)
        repeats = {settings: self._repeats(settings, _AMPLE_TRIALS) for settings in worthwhile}

        def worth(settings: C) -> float:
            seconds = self._cost_seconds(self._runner.loaded, settings, repeats[settings])
            return float(gains[prospects.places[settings]] / max(seconds, 1e-3) ** _COST_POWER)

        self.untried = {settings: stage for settings, stage in self.untried.items() if stage in _OPENING}
        trial_count = len(self._runner.trials)
        for settings in sorted(worthwhile, key=worth, reverse=True):
            self._try(self._stages.get(settings, TrialStage.START), settings, repeats[settings])
            if len(self._runner.trials) > trial_count:
                return True
        return False

    def _gains(self, prospects: Prospects[C]) -> Floats:
        chances = self._chances(prospects)
        unproven_leads = np.maximum(0, prospects.scores - prospects.score(self.best) - _TIE / 2)
        unproven_leads[: prospects.tried_count] = 0  # such a lead has lost to less memory, and no trial changes that
        return prospects.expected_gains(2, chances) + _PROVING_SHARE * chances * unproven_leads

    def _anchors(self) -> list[C]:
        """The candidates lie one stage's change away from these: the best, the believed best, and some rivals."""
        prospects = self.prospects(self._pool or self._neighbours([self.best]))
        self._choose(prospects)
        chances = self._chances(prospects)
        return list(dict.fromkeys([self.best, prospects.leader(chances), *self._rivals(prospects, chances)]))

    def _rivals(self, prospects: Prospects[C], chances: Floats) -> list[C]:
        """The most hopeful settings that put the weights elsewhere. Another change or two might make them the best."""
        hopes = prospects.scores + prospects.doubts(self.best)
        rivals = {self._surrogate.outline(self.best): self.best}
        for place in np.argsort(-hopes):
            if chances[place] > 0.5 and len(rivals) <= _RIVALS:
                settings = prospects.candidates[place]
                rivals.setdefault(self._surrogate.outline(settings), settings)
        return list(rivals.values())[1:]

    def _neighbours(self, anchors: list[C]) -> list[C]:
        """A space may change what it offers after any trial, so it is asked afresh."""
        neighbours = list(anchors)
        self._thread_axes.clear()
        for anchor in anchors:
            threaded = [anchor]
            for stage in self._space.stages():
                if stage.kind == TrialStage.THREADS:
                    threaded += stage.vary(anchor)
                elif stage.kind not in (TrialStage.START, TrialStage.GRID):
                    neighbours += self._offered(stage, anchor, stage.vary(anchor))
            if len(threaded) > 1:
                decoders = [self._with_threads(anchor, each.threads, prompt_threads(anchor)) for each in threaded]
                readers = [self._with_threads(anchor, anchor.threads, prompt_threads(each)) for each in threaded]
                self._thread_axes[anchor] = (list(dict.fromkeys(decoders)), list(dict.fromkeys(readers)))
                neighbours += self._offered(_THREADS, anchor, decoders + readers)
        return neighbours

    def _thread_pairs(self, prospects: Prospects[C], gains: Floats) -> list[C]:
        """One trial can put a count of each phase to the test, so the most promising of each are paired."""

        def promising(axis: list[C]) -> list[C]:
            return sorted(axis, key=lambda settings: gains[prospects.places[settings]])[-_PAIRED:]

        pairs = []
        for anchor, (decoders, readers) in self._thread_axes.items():
            counts = product(promising(decoders), promising(readers))
            own = [self._with_threads(anchor, decoder.threads, prompt_threads(reader)) for decoder, reader in counts]
            pairs += self._offered(_THREADS, anchor, own)
        return pairs

    def _offered(self, stage: Stage[C], anchor: C, candidates: list[C]) -> list[C]:
        for settings in candidates:
            if settings not in self._stages:
                self._stages[settings] = stage.kind
                self._surrogate.meet(stage, anchor, settings)
        return candidates

    def _shortlist(self, prospects: Prospects[C], gains: Floats) -> list[C]:
        """The most promising candidates, if they promise enough."""
        least_gain = _LEAST_GAIN if len(self._estimates.trials) > 1 else 0.0
        places = np.argsort(-gains)[:_MOST_RANKED]
        return [prospects.candidates[place] for place in places if gains[place] > least_gain]

    def _choose(self, prospects: Prospects[C]) -> None:
        working = self._working()
        top = max(map(prospects.score, working))
        tied = [settings for settings in working if prospects.score(settings) >= top - _TIE]
        memory = {settings: self._estimates.trials[settings].memory_bytes or 0 for settings in tied}
        thrifty = [settings for settings in tied if memory[settings] <= _SAME_MEMORY * min(memory.values())]
        self.best = max(thrifty, key=prospects.score)

    def _prices_of(self, settings: C) -> list[float]:
        """For each phase. Of equally fast settings, those with fewer threads and fewer changes win."""
        cores = self._space.thread_counts(settings).physical
        changes = _PRICE_OF_A_CHANGE * len(differences(self._space.start, settings))
        counts = (prompt_threads(settings), settings.threads)
        return [changes + _PRICE_OF_THREADS * math.log(count or cores) for count in counts]

    def _chances(self, prospects: Prospects[C]) -> Floats:
        working = self._working()
        failed = [trial.settings for trial in self.trials() if trial.error and trial.settings not in working]
        return chances_of_working(prospects.candidates, working, list(dict.fromkeys(failed)))

    def trials(self) -> list[Trial]:
        return self._estimates.every_trial[engine_of(self._space.start)]

    def _working(self) -> list[C]:
        latest = {trial.settings: trial for trial in self.trials()}
        return [settings for settings, trial in latest.items() if not trial.error]

    def _repeats(self, settings: C, trial_count: int) -> int:
        """One if that lets more be tried, and three where a load dwarfs them."""
        load_seconds = self._runner.backend.switch_seconds(self._runner.loaded, settings)
        seconds = self._cost_seconds(self._runner.loaded, settings, 2)
        if load_seconds > 0.7 * seconds:
            return 3
        return 2 if self._runner.seconds_left > 2 * trial_count * seconds or load_seconds > 0.4 * seconds else 1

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
