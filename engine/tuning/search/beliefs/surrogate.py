"""A Gaussian process for each phase: what the trials so far say of the speed of any settings, tried or not.

The logarithm of a speed is modelled as a sum of what was expected beforehand, an effect of each setting, their
interactions, a drift from trial to trial, and noise.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.declarations import differences
from rigtune.engine.base.phase import Phase
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search.beliefs.trends import Trend, trends_of
from rigtune.engine.tuning.search.space import BOTH_PHASES, C, Config, Space, Stage, prompt_threads
from rigtune.engine.tuning.stages import TrialStage

Floats = NDArray[np.float64]
THREAD_SETTINGS = ("threads", "batch_threads")

# Spreads are standard deviations of the logarithm of speed, so 0.1 is about 10%.
_SPREADS = {  # of the effect of a setting, by the stage that varies it
    TrialStage.PLACEMENT: 0.08,
    TrialStage.GPU: 0.2,
    TrialStage.EXPERT_CACHE: 0.2,
    TrialStage.SPECULATION: 0.15,
    TrialStage.POLLING: 0.03,
    TrialStage.READING: 0.03,
}
_USUAL_SPREAD = 0.07
_THREADS_SPREAD = 0.05  # beyond the trends
_OTHER_PHASE_SHARE = 0.2  # of its spread, for a setting that is meant for one phase
# Where the weights lie and which cores read them changes what these do, and how decoding takes to threads.
_PLACING = (TrialStage.PLACEMENT, TrialStage.CORES)
_SPREADS_BY_PLACE = {TrialStage.HUGE_PAGES: 0.12, TrialStage.LOAD_MODE: 0.12}
_THREADS_SPREAD_BY_PLACE = {Phase.PROMPT: 0.03, Phase.DECODE: 0.08}
_SLOPE_SPREAD_BY_PLACE = {Phase.PROMPT: 0.0, Phase.DECODE: 0.18}
_PLACE_SHARE = {Phase.PROMPT: 0.4, Phase.DECODE: 1.0}
_ALIKE_PLACES = 0.3  # the correlation of two places that differ in one setting
_INTERACTION_SPREAD = 0.05  # of any settings with any others
_MOST_SAY = 0.8  # in those, which a setting with the next spread has
_LARGE_SPREAD = 0.12
MAJOR_STAGES = (*_PLACING, TrialStage.GPU, TrialStage.EXPERT_CACHE)
_TRUST = 0.85  # the weight of a prediction, or of an earlier run
_TRUST_SPREAD = 0.3
_OVERRULED = np.array([1.0, 0.0, 0.5])  # what an earlier run leaves of a trend's shape, weight and doubt
_THREADS_REACH = 0.7  # in the logarithm of a count: how far apart two counts still behave alike
_NUMBER_REACH = 2.0
_LAYOUT_REACH = 0.5  # a few layers more on a GPU can matter as much as twice the batch
_MARKED_SPREAD = 0.06  # of a trial that other work or throttling may have distorted
_FAR_BELOW = 0.3  # trials slower than most by more than this must not bend the estimates near the best
_FAR_SPREAD = 0.15  # so this share of the rest counts as noise
_OUTLIER = 3.0  # standard deviations
_MOST_TRIALS = 80  # of a grid's thousands, the fastest
# What the trials choose among: the spread from load to load, and the drift in one trial.
_CHOICES = np.array(list(itertools.product((0.004, 0.012, 0.03), (0.001, 0.004, 0.012))))


@dataclass(frozen=True)
class Foreknowledge:
    """What is known before the first trial."""

    predict: Callable[[Config], tuple[float, float] | None] = lambda settings: None  # prompt and decode speed
    trials: Sequence[Trial] = field(default_factory=list)  # of an earlier run on this machine


@dataclass(frozen=True)
class Belief:
    """Of the logarithms of one phase's speeds, for a list of settings."""

    point_means: Floats  # settings that run the phase alike share a point
    point_covariances: Floats
    points: NDArray[np.intp]  # of each of the settings
    load_variance: float  # of a trial, however many repeats it has
    run_variance: float

    @property
    def means(self) -> Floats:
        return self.point_means[self.points]

    @property
    def variances(self) -> Floats:
        return np.diagonal(self.point_covariances)[self.points]

    def covariances_with(self, place: int) -> Floats:
        return self.point_covariances[self.points[place], self.points]


class Surrogate(Generic[C]):
    def __init__(self, space: Space[C], foreknowledge: Foreknowledge) -> None:
        self._stages: dict[str, Stage[C]] = {}  # by the name of a setting
        for stage in space.stages():
            for settings in stage.vary(space.start) if stage.kind != TrialStage.START else ():
                self.meet(stage, space.start, settings)
        self._phases = {phase: _Process(space, phase, self._stages, foreknowledge) for phase in BOTH_PHASES}

    def meet(self, stage: Stage[C], before: C, after: C) -> None:
        """A setting's likely effect follows from the first stage that is seen to change it."""
        if stage.kind == TrialStage.THREADS:  # they are modelled apart, and switch SMT on and off as they go
            return
        for name in differences(before, after):
            if name not in THREAD_SETTINGS:
                self._stages.setdefault(name, stage)

    def stage_of(self, name: str) -> TrialStage | None:
        """Of a setting that is not a matter of thread counts."""
        return self._stages[name].kind if name in self._stages else None

    def outline(self, settings: C) -> tuple[object, ...]:
        """The values that decide where the weights lie, around which the other settings are details."""
        return tuple(getattr(settings, name) for name, stage in self._stages.items() if stage.kind in MAJOR_STAGES)

    def believe(self, trials: Sequence[Trial], candidates: Sequence[C]) -> dict[Phase, Belief]:
        """The trials are those that worked, in the order in which they ran."""
        return {phase: process.believe(trials, candidates) for phase, process in self._phases.items()}


class _Process(Generic[C]):
    """A point stands for all the settings that run this phase alike."""

    def __init__(
        self, space: Space[C], phase: Phase, stages: dict[str, Stage[C]], foreknowledge: Foreknowledge
    ) -> None:
        self._space = space
        self._phase = phase
        self._stages = stages
        self._predict = foreknowledge.predict
        self._points: dict[C, int] = {}  # by settings
        self._points_by_key: dict[Any, int] = {}
        self._keys: list[Any] = []
        self._thread_logs: list[float] = []  # of the share of the cores
        self._trends: list[list[Trend]] = []
        self._earlier = foreknowledge.trials
        self._columns: dict[str, _Column] = {}

    def believe(self, trials: Sequence[Trial], candidates: Sequence[C]) -> Belief:
        trials = self._fastest(trials)
        earlier = self._fastest(self._earlier)
        everything = [*candidates, *(trial.settings for trial in (*trials, *earlier))]
        points, places = np.unique([self._point(settings) for settings in everything], return_inverse=True)
        asked, tried, tried_earlier = np.split(places, [len(candidates), len(candidates) + len(trials)])
        effects = self._kernel(points)
        trends = np.array([self._trends[point] for point in points])
        if earlier:
            then = self._fit(earlier, tried_earlier, effects, trends).point_means
            trends = np.concatenate(
                [trends * _OVERRULED, [[Trend(mean, _TRUST, _TRUST_SPREAD)] for mean in then]], axis=1
            )
        return replace(self._fit(trials, tried, effects, trends), points=asked)

    def _fit(self, trials: Sequence[Trial], tried: NDArray[np.intp], effects: Floats, trends: Floats) -> Belief:
        runs = [self._logs_of(trial) for trial in trials]
        run_variance = _pooled_variance(runs)
        logs = np.array([statistics.median(own) for own in runs])
        noises = run_variance / np.array([len(own) for own in runs])
        noises += (_FAR_SPREAD * np.maximum(0, np.quantile(logs, 0.75) - _FAR_BELOW - logs)) ** 2
        marked = np.array([bool(trial.marks) for trial in trials])
        if marked.mean() < 0.5:  # on a machine that is always busy, the mark tells no trial from another
            noises += _MARKED_SPREAD**2 * marked

        shapes, weights, weight_spreads = trends.transpose(2, 0, 1)  # each by point and trend
        expected = (shapes * weights).sum(axis=1)
        expected += (logs - expected[tried]).mean()
        residuals = logs - expected[tried]
        shared = 1.0 + (shapes * weight_spreads) @ (shapes * weight_spreads).T
        ages = np.arange(len(trials))[::-1]
        drifts = np.minimum.outer(ages, ages)  # a random walk back from the present
        load_spreads, drift_spreads = _CHOICES.T[:, :, None, None]
        prior = effects + shared
        matrices = prior[np.ix_(tried, tried)] + np.diag(noises) + load_spreads**2 * np.eye(len(trials))
        matrices += drift_spreads**2 * drifts
        choice = _likeliest(matrices, residuals)
        load_spread, _ = _CHOICES[choice]

        inverse = _inverse_despite_outliers(matrices[choice], residuals)
        gains = prior[:, tried] @ inverse
        return Belief(expected + gains @ residuals, prior - gains @ prior[tried], tried, load_spread**2, run_variance)

    def _kernel(self, points: NDArray[np.intp]) -> Floats:
        thread_logs = np.array(self._thread_logs)[points]
        distances = math.sqrt(3) * np.abs(np.subtract.outer(thread_logs, thread_logs)) / _THREADS_REACH
        likeness = (1 + distances) * np.exp(-distances)
        effects = _THREADS_SPREAD**2 * likeness
        effects_by_place = _THREADS_SPREAD_BY_PLACE[self._phase] ** 2 * likeness
        effects_by_place += _SLOPE_SPREAD_BY_PLACE[self._phase] ** 2 * np.outer(thread_logs, thread_logs)
        places = np.ones_like(likeness)
        interactions = _INTERACTION_SPREAD**2 * (1 + likeness) / 2
        for name, stage in self._stages.items():
            reach = _LAYOUT_REACH if stage.kind == TrialStage.GPU and "batch" not in name else _NUMBER_REACH
            likeness = self._columns.setdefault(name, _Column(name, reach)).likeness(self._keys, points)
            spread = _SPREADS.get(stage.kind, _USUAL_SPREAD)
            if self._phase not in (stage.phases or BOTH_PHASES):
                spread *= _OTHER_PHASE_SHARE
            effects += spread**2 * likeness
            interactions *= 1 - _MOST_SAY * min(1, spread / _LARGE_SPREAD) * (1 - likeness)
            if stage.kind in _PLACING:
                places *= _ALIKE_PLACES + (1 - _ALIKE_PLACES) * likeness
            elif stage.kind in _SPREADS_BY_PLACE:
                effects_by_place += (_PLACE_SHARE[self._phase] * _SPREADS_BY_PLACE[stage.kind]) ** 2 * likeness
        return np.asarray(effects + places * effects_by_place + interactions)

    def _point(self, settings: C) -> int:
        if (point := self._points.get(settings)) is None:
            key = self._space.phase_key(settings, self._phase)
            point = self._points[settings] = self._points_by_key.setdefault(key, len(self._keys))
            if point == len(self._keys):
                threads = settings.threads if self._phase == Phase.DECODE else prompt_threads(settings)
                cores = self._space.thread_counts(settings).physical
                self._keys.append(key)
                self._thread_logs.append(math.log((threads or cores) / cores))
                self._trends.append(self._trends_of(settings, self._thread_logs[-1]))
        return point

    def _trends_of(self, settings: C, thread_log: float) -> list[Trend]:
        """A prediction takes the place of what is usual, but leaves the doubts about it."""
        cores, usual_cores = (self._space.thread_counts(each).physical for each in (settings, self._space.start))
        trends = trends_of(settings, self._phase, thread_log, math.log(cores / usual_cores))
        rates = self._predict(settings)
        start_rates = self._predict(self._space.start)
        if not (rates and start_rates):
            return [*trends, Trend(0.0, 0.0, 0.0)]
        index = BOTH_PHASES.index(self._phase)
        predicted = Trend(math.log(rates[index] / start_rates[index]), _TRUST, _TRUST_SPREAD)
        return [*(trend._replace(weight=0.0) for trend in trends), predicted]

    def _logs_of(self, trial: Trial) -> list[float]:
        return list(map(math.log, trial.decode_runs if self._phase == Phase.DECODE else trial.prompt_runs))

    def _fastest(self, trials: Sequence[Trial]) -> Sequence[Trial]:
        """Of many, those that were fastest in both phases together, and the first and the last few."""
        if len(trials) <= _MOST_TRIALS:
            return trials
        speeds = [sum(self._logs_of(trial)) / len(self._logs_of(trial)) for trial in trials]
        order = sorted(range(len(trials)), key=speeds.__getitem__, reverse=True)
        kept = {0, *order[: _MOST_TRIALS // 2], *range(len(trials) - _MOST_TRIALS // 2, len(trials))}
        return [trials[index] for index in sorted(kept)]


class _Column:
    """The values of one setting. Numbers are alike when they are near, and anything else only when it is equal."""

    def __init__(self, name: str, reach: float) -> None:
        self._name = name
        self._reach = reach
        self._kinds: dict[object, int] = {}
        self._codes: list[int] = []
        self._logs: list[float] = []

    def likeness(self, keys: list[Any], points: NDArray[np.intp]) -> Floats:
        for key in keys[len(self._codes) :]:
            value = getattr(key, self._name)
            is_number = type(value) in (int, float)
            self._codes.append(self._kinds.setdefault(float if is_number else value, len(self._kinds)))
            self._logs.append(math.log1p(value) if is_number else 0.0)
        codes = np.array(self._codes)[points]
        likeness = np.equal.outer(codes, codes).astype(np.float64)
        if float in self._kinds:
            logs = np.array(self._logs)[points]
            likeness *= np.exp(-np.abs(np.subtract.outer(logs, logs)) / self._reach)
        return likeness


def _pooled_variance(runs: list[list[float]]) -> float:
    """Between the runs of one trial. Two runs' worth of 3% stand in until trials have shown it."""
    squares = sum(sum(x * x for x in logs) - sum(logs) ** 2 / len(logs) for logs in runs)
    return (max(0.0, squares) + 2 * 0.03**2) / (2 + sum(len(logs) - 1 for logs in runs))


def _likeliest(matrices: Floats, residuals: Floats) -> int:
    _, log_determinants = np.linalg.slogdet(matrices)
    misfits = np.linalg.solve(matrices, residuals) @ residuals
    return int(np.argmin(misfits + log_determinants))


def _inverse_despite_outliers(matrix: Floats, residuals: Floats) -> Floats:
    """Unseen work only ever slows a trial. One that is far slower than the rest foretell is given little weight."""
    inverse: Floats = np.asarray(np.linalg.inv(matrix), np.float64)
    misses = inverse @ residuals / np.diagonal(inverse)  # each against what all the others foretell
    surprises = misses * np.sqrt(np.diagonal(inverse))
    worst = np.argmin(surprises)
    if surprises[worst] > -_OUTLIER:
        return inverse
    matrix = matrix.copy()
    matrix[worst, worst] += misses[worst] ** 2
    return np.asarray(np.linalg.inv(matrix), np.float64)
