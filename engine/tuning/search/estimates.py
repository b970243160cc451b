"""What the search's trials say about each set of settings, pooling the runs that a setting cannot have changed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable

from rigtune.engine.base.phase import Phase
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import Goal, Trial, goal_seconds
from rigtune.engine.tuning.search.space import Config, Engine, engine_of


class Estimates:
    def __init__(self, phase_key: Callable[[Config, Phase], Hashable], workload: Workload) -> None:
        self._workload = workload
        self._phase_key = phase_key
        self._logs: dict[tuple[Phase, Hashable], list[float]] = defaultdict(list)
        self._logs_by_settings: dict[tuple[Config, Phase], list[float]] = {}  # the same lists
        self.trials: dict[Config, Trial] = {}  # the latest of each
        self.every_trial: dict[Engine, list[Trial]] = defaultdict(list)

    def add(self, trial: Trial) -> None:
        self.trials[trial.settings] = trial
        self.every_trial[engine_of(trial.settings)].append(trial)
        self._runs(trial.settings, Phase.PROMPT).extend(map(math.log, trial.prompt_runs))
        self._runs(trial.settings, Phase.DECODE).extend(map(math.log, trial.decode_runs))

    def works(self, settings: Config) -> bool:
        return settings in self.trials and not self.trials[settings].error

    def rates(self, settings: Config) -> tuple[float, float] | None:
        prompt = self._runs(settings, Phase.PROMPT)
        decode = self._runs(settings, Phase.DECODE)
        return (math.exp(statistics.fmean(prompt)), math.exp(statistics.fmean(decode))) if prompt and decode else None

    def score(self, settings: Config, objective: Goal | Phase) -> float:
        """The logarithm of speed, so that a difference is a ratio."""
        if not (rates := self.rates(settings)):
            return -math.inf
        return -math.log(goal_seconds(objective, *rates, settings.sequence_count, self._workload))

    def _runs(self, settings: Config, phase: Phase) -> list[float]:
        logs = self._logs_by_settings.get((settings, phase))
        if logs is None:
            logs = self._logs[phase, self._phase_key(settings, phase)]
            self._logs_by_settings[settings, phase] = logs
        return logs
