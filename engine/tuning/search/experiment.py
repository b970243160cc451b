"""One tuning run inside its budget: the baseline, a search of each build, the confirmation and the soak.

The baseline is what the user has, and a candidate is anything that the search tries. Each build's best candidate is
a challenger. The baseline and the challengers are the contenders of the confirmation.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import counted
from rigtune.engine.tuning.findings import Rank
from rigtune.engine.tuning.results import (
    Contribution,
    Goal,
    Outcome,
    Trial,
    TrialEnded,
    describe_changes,
    goal_seconds,
)
from rigtune.engine.tuning.search.beliefs.surrogate import Foreknowledge
from rigtune.engine.tuning.search.confirmation import MIN_ROUNDS, Confirmation, Contenders, KeepsFailingError, Rounds
from rigtune.engine.tuning.search.contributions import contributions_of
from rigtune.engine.tuning.search.depth_curve import curve_seconds, measure_curve
from rigtune.engine.tuning.search.estimates import Estimates
from rigtune.engine.tuning.search.ranking import NamedBuild, ranking_of
from rigtune.engine.tuning.search.search import Search, candidates_of
from rigtune.engine.tuning.search.space import AnySpace, Config, Engine, engine_of
from rigtune.engine.tuning.search.trade import trade_of
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.stages import HELD_OUT_STAGES, TrialStage

_BASELINE_REPEATS = 2
_RESERVED_ROUNDS = 5  # of confirmation, for which the search must leave time
_PLANNED_ROUNDS = 8
_MOST_ROUNDS = 16
_SEARCH_SHARE = 0.3  # of the budget, which is the search's even when that leaves too little to confirm
_SHORTEST_SECONDS = 60  # of a default budget
_LONGEST_SECONDS = 3 * 3600
_BASELINE_LIMIT_SECONDS = 1800  # for each sequence
_SLOWEST_PROMPT_TPS = 5
_SAFETY = 1.3  # on an estimate of time
_STRICTNESS = 10  # which makes the 95% interval one of 99.5%
_PLAIN_LEAD = 0.1  # of one build over another, which no noise in a search explains
_DRIFT = 0.1


def default_budget_seconds(trials: int, trial_seconds: float, soak_seconds: float) -> float:
    """Time for each candidate, half as many repeats again, and the confirmation."""
    planned_seconds = (1.5 * trials + 2 * _PLANNED_ROUNDS) * trial_seconds
    longest_seconds = max(_LONGEST_SECONDS, 4 * _RESERVED_ROUNDS * trial_seconds)
    return min(longest_seconds, max(_SHORTEST_SECONDS, planned_seconds)) + soak_seconds


class Experiment:
    def __init__(
        self,
        runner: TrialRunner,
        baseline: Config,
        spaces: Sequence[AnySpace],
        goal: Goal = "request",
        budget_seconds: float | None = None,
        soak_seconds: float = 0.0,
        builds: Mapping[Engine, NamedBuild] | None = None,
        foreknowledge: Foreknowledge | None = None,
    ) -> None:
        self._foreknowledge = foreknowledge or Foreknowledge()
        self._builds = builds or {}
        self._runner = runner
        self._baseline = baseline
        self._spaces = spaces
        self._goal = goal
        self._budget_seconds = budget_seconds
        self._soak_seconds = soak_seconds
        self._estimates = Estimates(self._phase_key, runner.workload)
        self._searches: list[Search[Any]] = []
        self._confirmation = Confirmation(runner, self._note)
        self._survivors: set[Config] = set()  # of the full-context test
        self._notes: list[str] = []
        self._cut_short = False  # a full-context test may have failed only because the budget ended
        self.interrupted = False

    def run(self, earlier: Sequence[Trial] = ()) -> Outcome:
        """Interrupted once the baseline is measured, it returns a provisional outcome."""
        runner = self._runner
        for trial in earlier:
            # Only the search is replayed, since a verdict needs runs that alternate unbroken.
            if trial.stage not in (*HELD_OUT_STAGES, TrialStage.FULL_CONTEXT):
                runner.trials.append(trial)
                runner.replayed.append(trial)
                runner.report(TrialEnded(trial, replayed=True))
                self._estimates.add(trial)
        runner.budget_seconds = self._budget_seconds or 0
        runner.budget_is_limit = bool(self._budget_seconds)
        sequence_count = max(self._baseline.sequence_count, runner.workload.clients)
        sequence_seconds = _BASELINE_LIMIT_SECONDS + runner.workload.depth / _SLOWEST_PROMPT_TPS
        limit_seconds = max(sequence_count * sequence_seconds, runner.budget_seconds)
        self._first = runner.measure(TrialStage.BASELINE, self._baseline, _BASELINE_REPEATS, limit_seconds)
        if self._first.error:
            raise RigtuneError(f"The baseline failed. {self._first.error}")
        self._estimates.add(self._first)
        runner.budget_seconds = self._budget_seconds or self._default_budget_seconds()
        try:
            self._search()
            outcome = self._conclude()
        except KeyboardInterrupt:
            self.interrupted = True
            return self._provisional()
        outcome.trade = trade_of([each for search in self._searches for each in search.estimated()], self._baseline)
        try:
            sides = self._contenders([outcome.best.settings])
            outcome.depth_curve = measure_curve(runner, sides, self._note)
        except KeyboardInterrupt:  # the verdict stands without it
            self.interrupted = True
        if outcome.untried:
            self._note(f"{counted(outcome.untried, 'candidate')} did not fit in the budget. Raise --budget.")
        return msgspec.structs.replace(outcome, notes=self._notes)

    def _default_budget_seconds(self) -> float:
        runner = self._runner
        rates = self._contenders([])[self._baseline]
        load_seconds = runner.backend.switch_seconds(None, self._baseline)
        trials = sum(len(candidates_of(space)) for space in self._spaces)
        trial_seconds = load_seconds + runner.run_seconds(self._baseline, rates, 2)
        seconds = default_budget_seconds(trials, trial_seconds, self._soak_seconds)
        seconds += runner.spent_seconds
        runner.report(
            Notice(f"Loading took {load_seconds:.0f} s, so the budget is {seconds / 60:.1f} minutes.", "note")
        )
        return seconds

    def _search(self) -> None:
        for index, space in enumerate(self._spaces):
            # Each build gets an equal part of what is left.
            later_seconds = self._search_seconds_left(0, space.start) * (1 - 1 / (len(self._spaces) - index))
            left = partial(self._search_seconds_left, later_seconds)
            search = Search(self._runner, space, self._estimates, self._goal, left, self._known_of(space))
            self._searches.append(search)
            search.run()

    def _known_of(self, space: AnySpace) -> Foreknowledge:
        """The trials of another build in this run say more than those of an earlier run."""

        def usable(trials: Sequence[Trial]) -> list[Trial]:
            searched = (trial for trial in trials if trial.decode_runs and trial.stage not in HELD_OUT_STAGES)
            return [trial for trial in searched if type(trial.settings) is type(space.start)]

        trials = usable(self._foreknowledge.trials)
        if self._searches and (first := usable(self._searches[0].trials())):
            trials = first
        return replace(self._foreknowledge, trials=trials)

    def _search_seconds_left(self, later_seconds: float, settings: Config) -> float:
        """The confirmation and the soak are set aside first."""
        bests = [search.best for search in self._searches]
        rounds = _RESERVED_ROUNDS
        if self._soak_seconds:
            rounds += MIN_ROUNDS
        others = [best for best in bests if engine_of(best) != engine_of(settings)]
        needs = (
            rounds * self._confirmation.round_seconds(self._contenders([*others, challenger]))
            + self._full_context_seconds(challenger)
            for challenger in {settings, *bests[-1:]}
        )
        after_seconds = self._soak_seconds + curve_seconds(self._runner, self._contenders([settings]))
        reserve_seconds = min(max(needs) + after_seconds, (1 - _SEARCH_SHARE) * self._runner.budget_seconds)
        return self._runner.seconds_left - reserve_seconds - later_seconds

    def _conclude(self) -> Outcome:
        """A challenger that keeps failing gives way to the next."""
        while challengers := self._find_challengers():
            try:
                return self._confirm(challengers)
            except KeepsFailingError as error:
                if error.trial.settings == self._baseline:
                    self._note(f"The baseline failed twice, so nothing can be compared with it, and it stays. {error}")
                    return msgspec.structs.replace(self._provisional(), best=self._first)
                self._estimates.add(error.trial)
                changes = describe_changes(self._baseline, error.trial.settings)
                self._note(f"A challenger, {changes}, failed twice and is dropped. {error}")
        if self._untried() or self._cut_short or any(search.cut_off for search in self._searches):
            return self._provisional()
        return msgspec.structs.replace(self._provisional(), verdict="no-difference", best=self._first)

    def _confirm(self, challengers: list[Config]) -> Outcome:
        runner = self._runner
        contenders = self._contenders(challengers)
        least_seconds = MIN_ROUNDS * self._confirmation.round_seconds(contenders)
        hot_seconds = self._soak_seconds + least_seconds if self._soak_seconds else 0.0
        if runner.seconds_left - hot_seconds < least_seconds:
            hot_seconds = 0.0
        if not runner.budget_is_limit:
            count = _PLANNED_ROUNDS
        elif runner.seconds_left + 0.05 * runner.budget_seconds >= least_seconds:
            count = _MOST_ROUNDS
        else:
            count = 0
        spare_seconds = hot_seconds + curve_seconds(runner, self._contenders(challengers[:1]))
        if runner.seconds_left - spare_seconds < _SAFETY * least_seconds:  # a verdict matters more than the curve
            spare_seconds = hot_seconds
        rounds = self._confirmation.alternate(TrialStage.CONFIRM, contenders, count, spare_seconds)
        if len(rounds) < MIN_ROUNDS:
            self._note("The budget left no time to confirm the result. Raise --budget, or use --resume.")
            return self._provisional()

        leader = max(challengers, key=lambda challenger: rounds.gain(self._baseline, challenger, self._goal)[0])
        gain, interval = rounds.gain(self._baseline, leader, self._goal, len(challengers))
        baseline = rounds.pooled(self._baseline)
        challenger = rounds.pooled(leader)
        faster = interval[0] > 0 and self._is_seconded(leader, rounds)
        drift = self._first.seconds(self._goal, runner.workload) / baseline.seconds(self._goal, runner.workload) - 1
        if abs(drift) > _DRIFT:
            self._note(f"The baseline's speed drifted by {drift:+.0%} during the run. Alternating runs allow for that.")
        hot_gain = self._soak(leader, bool(hot_seconds)) if faster and self._soak_seconds else None
        faster = faster and (hot_gain is None or hot_gain > 0)
        return msgspec.structs.replace(
            self._provisional(),
            verdict="faster" if faster else "no-difference",
            gain=gain,
            gain_interval=interval,
            hot_gain=hot_gain,
            pairs=len(rounds),
            baseline=baseline,
            best=challenger if faster else baseline,
            challenger=challenger,
            runners_up=[rounds.pooled(other) for other in challengers if other != leader],
            contributions=self._contributions(leader) if faster else [],
            ranking=self._ranking(rounds),
        )

    def _is_seconded(self, leader: Config, rounds: Rounds) -> bool:
        """One 95% interval in 40 lies above zero by chance, so a narrow win needs the search to have seen it too."""
        _, (strict_low, _) = rounds.gain(self._baseline, leader, self._goal, _STRICTNESS * (len(rounds.runs) - 1))
        if strict_low > 0:
            return True
        if engine_of(leader) != engine_of(self._baseline):
            lead = self._estimates.score(leader, self._goal) - self._estimates.score(self._baseline, self._goal)
            is_seconded = lead > _PLAIN_LEAD
        else:
            is_seconded = self._searches[0].is_sure_of(leader, self._baseline)
        if not is_seconded:
            self._note("The gain is narrow, and the search's own trials did not show it, so it may well be chance.")
        return is_seconded

    def _ranking(self, rounds: Rounds) -> list[Rank]:
        if len(self._builds) < 2:
            return []
        for engine in self._builds.keys() - map(engine_of, rounds.runs):
            self._note(f"{self._builds[engine].name} is not ranked: its trials failed, or did not fit in the budget.")
        return ranking_of(rounds, self._baseline, self._builds, self._goal)

    def _soak(self, winner: Config, has_time: bool) -> float | None:
        contenders = self._contenders([winner])
        if has_time:
            self._confirmation.hold_load(winner, contenders[winner], self._soak_seconds)
            hot = self._confirmation.alternate(TrialStage.HOT, contenders, MIN_ROUNDS)
            if len(hot) > 1:
                return hot.gain(self._baseline, winner, self._goal)[0]
        self._note("The budget left no time to check that the winner holds when hot. Raise --budget.")
        return None

    def _find_challengers(self) -> list[Config]:
        challengers = self._challengers()
        while not challengers and any(search.find_challenger() for search in self._searches):
            challengers = self._challengers()
        return challengers

    def _challengers(self) -> list[Config]:
        """Each build's best settings other than the baseline, fastest first."""
        challengers = []
        score = partial(self._estimates.score, objective=self._goal)
        for search in self._searches:
            while settings := next((each for each in search.ranked() if each != self._baseline), None):
                if self._survives(settings):
                    challengers.append(settings)
                    break
        return sorted(challengers, key=score, reverse=True)

    def _survives(self, settings: Config) -> bool:
        seconds = self._full_context_seconds(settings)
        if not seconds or settings in self._survivors:
            return True
        limit_seconds = max(self._runner.seconds_left, 1)
        if not self._runner.budget_is_limit:
            limit_seconds = max(limit_seconds, 2 * seconds, _BASELINE_LIMIT_SECONDS)
        if seconds > limit_seconds:
            self._note("The budget left no time to try the winner with a nearly full context. Raise --budget.")
            return True
        trial = self._runner.measure(TrialStage.FULL_CONTEXT, settings, 1, limit_seconds)
        if trial.error:
            self._estimates.add(trial)
            self._cut_short |= self._runner.budget_is_limit and self._runner.seconds_left <= 0
        else:
            self._survivors.add(settings)
        return not trial.error

    def _full_context_seconds(self, settings: Config) -> float:
        if not (tokens := self._space_of(settings).full_context_tokens(settings)):
            return 0.0
        # A long prompt is read at perhaps half the speed of a short one.
        prompt_tps, _ = self._contenders([settings])[settings]
        return self._runner.backend.switch_seconds(None, settings) + 2 * tokens / prompt_tps

    def _contributions(self, winner: Config) -> list[Contribution]:
        search = next(search for search in self._searches if engine_of(search.start) == engine_of(winner))
        score = partial(self._estimates.score, objective=self._goal)
        seconds = partial(goal_seconds, self._goal, sequence_count=1, workload=self._runner.workload)
        return contributions_of(search, self._baseline, winner, score(search.start) - score(self._baseline), seconds)

    def _provisional(self) -> Outcome:
        bests = [search.best for search in self._searches if self._estimates.works(search.best)]
        bests = [settings for settings in bests if not self._confirmation.failures[settings]]
        best = max(bests, key=partial(self._estimates.score, objective=self._goal), default=self._baseline)
        return Outcome(
            verdict="provisional",
            goal=self._goal,
            baseline=self._first,
            best=self._first if best == self._baseline else self._estimates.trials[best],
            workload=self._runner.workload,
            trials=self._runner.trials,
            untried=self._untried(),
            notes=self._notes,
        )

    def _contenders(self, challengers: list[Config]) -> Contenders:
        """Settings not yet tried are expected to be as fast as the best so far."""
        known = [self._baseline, *(search.best for search in self._searches)]
        usual = [rates for settings in known if (rates := self._estimates.rates(settings))][-1]
        return {settings: self._estimates.rates(settings) or usual for settings in (self._baseline, *challengers)}

    def _untried(self) -> int:
        skipped = {settings for search in self._searches for settings in search.untried}
        return len(skipped - self._estimates.trials.keys())

    def _space_of(self, settings: Config) -> AnySpace:
        return next(space for space in self._spaces if engine_of(space.start) == engine_of(settings))

    def _phase_key(self, settings: Config, phase: Phase) -> Hashable:
        return self._space_of(settings).phase_key(settings, phase)

    def _note(self, text: str) -> None:
        self._notes.append(text)
        self._runner.report(Notice(text))
