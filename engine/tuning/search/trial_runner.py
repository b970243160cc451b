"""Runs trials, and keeps the account of them and of the time that they take."""

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import msgspec

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import TUNING_STAGE, Trial, TrialEnded, TrialStarted
from rigtune.engine.tuning.search.space import Config, Engine, engine_of
from rigtune.engine.tuning.stages import TrialStage

_Own = TypeVar("_Own", bound=Config, contravariant=True)


class Backend(Protocol[_Own]):
    workload: Workload  # of the next trial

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
        self.replayed: list[Trial] = []  # of those, the ones from the run that this one resumes
        self.loaded: Config | None = None
        self._refilled_share: dict[Engine, float] = {}  # of the depth, that its last trial seems to have read again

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
        depth: int | None = None,
    ) -> Trial:
        spent_seconds = min(self.budget_seconds, self.spent_seconds)
        self.report(Progress(f"{TUNING_STAGE}: {stage}", spent_seconds, self.budget_seconds))
        self.report(TrialStarted(stage, self.spent_seconds, self.budget_seconds))
        self.backend.workload = self.workload if depth is None else msgspec.structs.replace(self.workload, depth=depth)
        started = self.spent_seconds
        trial = self.backend.measure(stage, settings, repeats, restart, limit_seconds, first_prompt)
        trial.depth = depth
        if self.workload.depth and depth is None:
            load_seconds = self.backend.switch_seconds(None if restart else self.loaded, settings)
            self._learn_refilling(trial, self.spent_seconds - started - load_seconds)
        self.loaded = None if trial.error else settings
        self.trials.append(msgspec.structs.replace(trial, breakdown={}, ended_seconds=round(self.spent_seconds, 2)))
        self.report(TrialEnded(self.trials[-1]))
        return trial

    def run_seconds(self, settings: Config, rates: tuple[float, float], repeats: int) -> float:
        """A trial's time once it is loaded: what it must read again of its depth, a warm-up, and its runs."""
        refill_seconds = self._refilled_share.get(engine_of(settings), 1.0) * self.fill_seconds(settings, rates)
        return refill_seconds + self._test_seconds(settings, rates, repeats)

    def fill_seconds(self, settings: Config, rates: tuple[float, float]) -> float:
        """To reach the depth where nothing can be reused, which a time limit must allow for."""
        prompt_tps, _ = rates
        return self._sequence_count(settings) * self.workload.depth / prompt_tps

    def _test_seconds(self, settings: Config, rates: tuple[float, float], repeats: int) -> float:
        prompt_tps, decode_tps = rates
        # Every sequence is decoded, and only one reads the prompt.
        decode_seconds = self._sequence_count(settings) * self.workload.decode_tokens / decode_tps
        prompt_seconds = self.workload.prompt_tokens / prompt_tps
        return (repeats + 1) * (prompt_seconds + decode_seconds)

    def _sequence_count(self, settings: Config) -> int:
        return max(settings.sequence_count, self.workload.clients)

    def _learn_refilling(self, trial: Trial, seconds: float) -> None:
        if trial.prompt_tps and trial.decode_tps:
            rates = (trial.prompt_tps, trial.decode_tps)
            other_seconds = seconds - self._test_seconds(trial.settings, rates, len(trial.prompt_runs))
            share = other_seconds / self.fill_seconds(trial.settings, rates)
            self._refilled_share[engine_of(trial.settings)] = min(1.0, max(0.0, share))
