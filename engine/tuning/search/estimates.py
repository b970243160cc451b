"""What the search's trials say about each set of settings, pooling the runs that a setting cannot have changed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable

from rigtune.engine.base.phase import Phase
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import Goal, Trial, goal_seconds
from rigtune.engine.tuning.search.space import BOTH_PHASES, Config

_ASSUMED_NOISE = 0.04  # what stands in for a spread until enough runs have shown it
_ASSUMED_RUNS = 3  # the weight of that assumption


class Estimates:
    def __init__(self, phase_key: Callable[[Config, Phase], Hashable], workload: Workload) -> None:
        self._workload = workload
        self._phase_key = phase_key
        self._logs: dict[tuple[Phase, Hashable], list[float]] = defaultdict(list)
        self._logs_by_settings: dict[tuple[Config, Phase], list[float]] = {}  # the same lists
        self._noise: dict[Phase, float] = dict.fromkeys(BOTH_PHASES, _ASSUMED_NOISE)
        self.trials: dict[Config, Trial] = {}  # the latest of each

    def add(self, trial: Trial) -> None:
        self.trials[trial.settings] = trial
        self._runs(trial.settings, Phase.PROMPT).extend(map(math.log, trial.prompt_runs))
        self._runs(trial.settings, Phase.DECODE).extend(map(math.log, trial.decode_runs))
        self._noise = {phase: self._pooled_deviation(phase) for phase in self._noise}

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

    def standard_error(self, settings: Config, objective: Goal | Phase) -> float:
        """Of the score."""
        phases = BOTH_PHASES if objective == "request" else (Phase(objective),)
        squares = sum(self._noise[phase] ** 2 / len(self._runs(settings, phase)) for phase in phases)
        return math.sqrt(squares / len(phases) ** 1.5)

    def _pooled_deviation(self, phase: Phase) -> float:
        groups = [logs for (own, _), logs in self._logs.items() if own == phase and len(logs) > 1]
        squares = sum(sum(x * x for x in logs) - sum(logs) ** 2 / len(logs) for logs in groups)
        runs = sum(len(logs) - 1 for logs in groups)
        return math.sqrt((max(0.0, squares) + _ASSUMED_RUNS * _ASSUMED_NOISE**2) / (runs + _ASSUMED_RUNS))

    def _runs(self, settings: Config, phase: Phase) -> list[float]:
        logs = self._logs_by_settings.get((settings, phase))
        if logs is None:
            logs = self._logs[phase, self._phase_key(settings, phase)]
            self._logs_by_settings[settings, phase] = logs
        return logs
