"""A back end whose speeds and clock are made up, for the search's tests and its benchmark."""

import math
import random
from dataclasses import dataclass, replace
from functools import cache

from rigtune.engine.base.events import ignore
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search.experiment import Experiment
from rigtune.engine.tuning.search.trial_runner import TrialRunner

AFTER_THE_SEARCH = ("confirm", "soak", "hot", "depth", "full context")


@dataclass(frozen=True)
class Conditions:
    """Spreads and changes are of the logarithm of speed."""

    noise: float = 0.0  # from run to run
    load_noise: float = 0.0  # from load to load, as pages fall differently
    drift_per_minute: float = 0.0
    heat: float = 0.0  # the change that sets in over the first quarter of an hour
    burst_chance: float = 0.0  # that other work takes a fifth of a trial's speed, unseen
    load_seconds: float = 5.0


class Remembered:
    """A space that works nothing out twice, since simulations ask it the same things thousands of times."""

    def __init__(self, space, stages=None):
        self.start = space.start
        self._space = space
        stages = [replace(stage, vary=cache(stage.vary)) for stage in stages or space.stages()]
        self.stages = lambda: stages

    def __getattr__(self, name):
        setattr(self, name, cache(getattr(self._space, name)))
        return getattr(self, name)


class SimulatedBackend:
    """`speeds(settings, stage)` gives the true prompt and decode speed, or the cause of a failure."""

    def __init__(self, speeds, seed=0, most_trials=math.inf, workload=None, **conditions):
        self.speeds = speeds
        self.conditions = Conditions(**conditions)
        self.workload = workload or Workload()
        self.now = 0.0
        self.loads = 0
        self.prompts = []
        self.search_trials = 0
        self.search_seconds = 0.0
        self._most_trials = most_trials
        self._random = random.Random(seed)
        self._loaded = None
        self._luck = 0.0  # of this load

    def search(self, space, budget_seconds=None, earlier=(), others=(), **options):
        self.runner = TrialRunner(self, self.workload, ignore, lambda: self.now)
        spaces = [space, *others]
        return Experiment(self.runner, space.start, spaces, budget_seconds=budget_seconds, **options).run(earlier)

    def switch_seconds(self, before, after):
        return 0.0 if before and _loading(before) == _loading(after) else self.conditions.load_seconds

    def measure(self, stage, settings, repeats, restart, limit_seconds, first_prompt):
        if stage not in AFTER_THE_SEARCH:
            if self.search_trials == self._most_trials:
                raise KeyboardInterrupt
            self.search_trials += 1
        self.prompts.append((stage, first_prompt))
        started = self.now
        trial = self._trial(stage, settings, repeats, restart)
        if self.now > started + limit_seconds:
            self.now = started + limit_seconds
            trial = Trial(backend=trial.backend, stage=stage, settings=settings, error="too slow")
        self._loaded = None if trial.error else settings
        if stage not in AFTER_THE_SEARCH:
            self.search_seconds = self.now
        return trial

    def _trial(self, stage, settings, repeats, restart):
        conditions = self.conditions
        is_embedded = hasattr(settings, "placement")
        trial = Trial(backend="embedded" if is_embedded else "llama.cpp", stage=stage, settings=settings)
        if restart or self.switch_seconds(self._loaded, settings):
            self.now += conditions.load_seconds
            self.loads += 1
            self._luck = self._random.gauss(0, conditions.load_noise)
        speeds = self.speeds(settings, stage)
        if isinstance(speeds, str):
            trial.error = speeds
            return trial
        work = self.workload
        self.now += settings.sequence_count * work.depth / speeds[0]
        shift = self._luck
        if self._random.random() < conditions.burst_chance:
            shift += math.log(0.8)
        runs = []
        for _ in range(repeats + 1):
            drift = conditions.drift_per_minute * self.now / 60 + conditions.heat * (1 - math.exp(-self.now / 900))
            prompt_tps, decode_tps = (
                speed * math.exp(self._random.gauss(shift + drift, conditions.noise)) for speed in speeds
            )
            runs.append((prompt_tps, decode_tps))
            self.now += work.prompt_tokens / prompt_tps + settings.sequence_count * work.decode_tokens / decode_tps
        trial.memory_bytes = 2 if is_embedded and settings.placement == "mirror" else 1
        return trial.with_runs(*map(list, zip(*runs[1:], strict=True)))


def _loading(settings):
    """What cannot change without a load: the embedded engine's weights, and anything of a server."""
    if hasattr(settings, "placement"):
        return settings.placement, settings.mirror_scope, settings.nodes, settings.huge_pages
    return settings
