"""Runs trials, and keeps the account of them and of the time that they take."""

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import msgspec

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import TUNING_STAGE, Trial, TrialEnded, TrialStarted
from rigtune.engine.tuning.search.space import Config
from rigtune.engine.tuning.stages import TrialStage

_Own = TypeVar("_Own", bound=Config, contravariant=True)


class Backend(Protocol[_Own]):
    def measure(
        self,
        stage: TrialStage,
        settings: _Own,
        repeats: int,
        restart: bool,
        limit_seconds: float,
        first_prompt: int | None = None,
    ) -> Trial:
        """Run a trial after a warm-up, in a new process if `restart`. A failure is a trial with an error.

        Trials that name the same `first_prompt` read the same text. Each repeat takes the next prompt.
        """

    def switch_seconds(self, before: Config | None, after: _Own) -> float:
        """The loading that lies between two trials, as last seen, or 0 if one process can run both."""

    def close(self) -> None: ...


class TrialRunner:
    def __init__(
        self, backend: Backend[Config], workload: Workload, report: Report, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.backend = backend
        self.workload = workload
        self.report = report
        self._clock = clock
        self._started = clock()
        self.budget_seconds = 0.0
        self.budget_is_limit = True  # otherwise it is only a plan, which gives way to reaching a verdict
        self.trials: list[Trial] = []
        self.loaded: Config | None = None

    @property
    def spent_seconds(self) -> float:
        return self._clock() - self._started

    @property
    def seconds_left(self) -> float:
        return self.budget_seconds - self.spent_seconds

    def measure(
        self,
        stage: TrialStage,
        settings: Config,
        repeats: int,
        limit_seconds: float,
        restart: bool = False,
        first_prompt: int | None = None,
    ) -> Trial:
        spent_seconds = min(self.budget_seconds, self.spent_seconds)
        self.report(Progress(f"{TUNING_STAGE}: {stage}", spent_seconds, self.budget_seconds))
        self.report(TrialStarted(stage, self.spent_seconds, self.budget_seconds))
        trial = self.backend.measure(stage, settings, repeats, restart, limit_seconds, first_prompt)
        self.loaded = None if trial.error else settings
        self.trials.append(msgspec.structs.replace(trial, breakdown={}, ended_seconds=round(self.spent_seconds, 2)))
        self.report(TrialEnded(self.trials[-1]))
        return trial

    def run_seconds(self, settings: Config, rates: tuple[float, float], repeats: int) -> float:
        """A trial's time once it is loaded: reaching its depth, a warm-up, and its runs."""
        work = self.workload
        prompt_tps, decode_tps = rates
        # Every sequence is filled to the depth and decoded, and only one reads the prompt.
        fill_seconds = settings.sequence_count * work.depth / prompt_tps
        decode_seconds = settings.sequence_count * work.decode_tokens / decode_tps
        prompt_seconds = work.prompt_tokens / prompt_tps
        return fill_seconds + (repeats + 1) * (prompt_seconds + decode_seconds)
