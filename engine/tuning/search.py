"""Searches inside a time budget, then confirms the best challenger against the baseline in fresh runs."""

import time
from collections.abc import Callable
from typing import Protocol

import msgspec

from rigtune.engine.errors import RigtuneError
from rigtune.engine.events import Notice, Progress, Report
from rigtune.engine.settings import Settings
from rigtune.engine.tuning.gain import paired_gain
from rigtune.engine.tuning.results import TUNING_STAGE, Outcome, Trial, TrialEnded
from rigtune.engine.tuning.space import Space
from rigtune.engine.units import counted

_MIN_STEP = 0.02  # a smaller lead in the search is taken for noise
_BASELINE_REPEATS, _MAX_REPEATS = 2, 6
_MIN_PAIRS, _RESERVED_PAIRS, _MAX_PAIRS = 3, 5, 16
_SEARCH_SHARE = 0.5  # of the budget, when there is room to repeat trials


class Backend(Protocol):
    load_seconds: float  # of the latest load

    def measure(self, stage: str, settings: Settings, repeats: int, fresh: bool = False) -> Trial:
        """Run a trial after a warm-up, in a new process if `fresh`. A failure is a trial with an error."""

    def share_weights(self, first: Settings, second: Settings) -> bool:
        """Say whether one can follow the other without loading the model again."""


def count_trials(space: Space, baseline: Settings) -> int:
    return len({baseline, *(settings for vary in space.stages().values() for settings in vary(baseline))})


class Search:
    def __init__(
        self,
        backend: Backend,
        space: Space,
        budget_seconds: float,
        report: Report,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._backend, self._space, self._budget_seconds = backend, space, budget_seconds
        self._report, self._clock, self._started = report, clock, clock()
        self._trials: list[Trial] = []
        self._tried: dict[Settings, Trial] = {}
        self._untried = 0
        self.interrupted = False

    def run(self, settings: Settings) -> Outcome:
        """Interrupted once the baseline is measured, it returns a provisional outcome."""
        self._baseline = self._best = self._measure("baseline", settings, _BASELINE_REPEATS)
        if self._baseline.error:
            raise RigtuneError(self._baseline.error)
        self._tried[settings] = self._baseline
        each_seconds = self._budget_seconds * _SEARCH_SHARE / count_trials(self._space, settings)
        repeats = (each_seconds - self._backend.load_seconds / 2) / self._run_seconds(self._baseline) - 1
        self._repeats = max(1, min(_MAX_REPEATS, int(repeats)))
        try:
            for stage, vary in self._space.stages().items():
                self._sweep(stage, vary(self._best.settings))
            if self._untried:
                self._report(
                    Notice(f"{counted(self._untried, 'candidate')} did not fit in the budget. Raise --budget.")
                )
            return self._confirm()
        except KeyboardInterrupt:
            self.interrupted = True
            return self._provisional()

    def _sweep(self, stage: str, candidates: list[Settings]) -> None:
        trials = [trial for settings in dict.fromkeys(candidates) if (trial := self._try(stage, settings))]
        if stage == "threads":  # each phase takes its own best count
            threads = self._leader(trials, lambda trial: trial.decode_tps).settings.threads
            batch_threads = self._leader(trials, lambda trial: trial.prompt_tps).settings.batch_threads
            both = self._try(stage, self._space.with_threads(self._best.settings, threads, batch_threads))
            self._best = both or self._leader(trials, lambda trial: 1 / trial.request_seconds)
        elif stage == "batch":  # it cannot change decoding, whose noise would only blur the choice
            self._best = self._leader(trials, lambda trial: trial.prompt_tps)
        else:
            self._best = self._leader(trials, lambda trial: 1 / trial.request_seconds)

    def _leader(self, trials: list[Trial], speed: Callable[[Trial], float | None]) -> Trial:
        fastest = max(trials, key=lambda trial: speed(trial) or 0, default=self._best)
        return fastest if (speed(fastest) or 0) > (1 + _MIN_STEP) * (speed(self._best) or 0) else self._best

    def _try(self, stage: str, settings: Settings) -> Trial | None:
        """Return the trial of these settings, unless it failed or would eat the time set aside for confirming."""
        if settings not in self._tried:
            reloads = not self._backend.share_weights(self._trials[-1].settings, settings)
            cost_seconds = (self._repeats + 1) * self._run_seconds(
                self._baseline
            ) + reloads * self._backend.load_seconds
            reserve_seconds = _RESERVED_PAIRS * max(
                self._pair_seconds(settings), self._pair_seconds(self._best.settings)
            )
            # With a short budget, some search and a provisional answer is worth more than no search.
            if cost_seconds + min(reserve_seconds, (1 - _SEARCH_SHARE) * self._budget_seconds) > self._seconds_left():
                self._untried += 1
                return None
            self._tried[settings] = self._measure(stage, settings, self._repeats)
        return None if self._tried[settings].error else self._tried[settings]

    def _confirm(self) -> Outcome:
        others = [trial for trial in self._tried.values() if trial is not self._baseline and not trial.error]
        if not others:
            nothing_else = len(self._tried) == 1 and not self._untried
            return msgspec.structs.replace(
                self._provisional(), verdict="no-difference" if nothing_else else "provisional"
            )
        challenger = self._best if self._best is not self._baseline else min(others, key=lambda t: t.request_seconds)
        # The number of pairs is fixed now: stopping when the interval looks good would bias it.
        pairs = min(_MAX_PAIRS, int(self._seconds_left() / self._pair_seconds(challenger.settings)))
        if pairs < _MIN_PAIRS:
            self._report(Notice("The budget left no time to confirm the result. Raise --budget."))
            return self._provisional()

        sides = (self._baseline.settings, challenger.settings)
        runs: tuple[list[Trial], list[Trial]] = ([], [])
        for pair in range(pairs):
            for side in (0, 1) if pair % 2 == 0 else (1, 0):
                # Where the pages fall differs from load to load, so sides that load apart must do so every time.
                run = self._measure("confirm", sides[side], 1, fresh=not self._backend.share_weights(*sides))
                if run.error:
                    self._report(Notice(f"A confirmation run failed, so the baseline stays. {run.error}"))
                    self._best = self._baseline
                    return self._provisional()
                runs[side].append(run)

        gain, interval = paired_gain(*([run.request_seconds for run in side] for side in runs))
        baseline, challenger = (
            side[-1].with_runs([run.prompt_runs[0] for run in side], [run.decode_runs[0] for run in side])
            for side in runs
        )
        faster = interval[0] > 0
        return msgspec.structs.replace(
            self._provisional(),
            verdict="faster" if faster else "no-difference",
            gain=gain,
            gain_interval=interval,
            pairs=pairs,
            baseline=baseline,
            best=challenger if faster else baseline,
            challenger=challenger,
        )

    def _provisional(self) -> Outcome:
        return Outcome(
            verdict="provisional",
            baseline=self._baseline,
            best=self._best,
            workload=self._space.workload,
            trials=self._trials,
            untried=self._untried,
        )

    def _measure(self, stage: str, settings: Settings, repeats: int, fresh: bool = False) -> Trial:
        spent_seconds = min(self._budget_seconds, self._clock() - self._started)
        self._report(Progress(f"{TUNING_STAGE}: {stage}", spent_seconds, self._budget_seconds))
        trial = self._backend.measure(stage, settings, repeats, fresh)
        self._trials.append(msgspec.structs.replace(trial, breakdown={}))
        self._report(TrialEnded(self._trials[-1]))
        return trial

    def _seconds_left(self) -> float:
        return self._budget_seconds - (self._clock() - self._started)

    def _run_seconds(self, trial: Trial) -> float:
        work = self._space.workload
        assert trial.prompt_tps and trial.decode_tps
        return (work.depth + work.prompt_tokens) / trial.prompt_tps + work.decode_tokens / trial.decode_tps

    def _pair_seconds(self, challenger: Settings) -> float:
        """Estimate one run of each side, with their warm-ups."""
        reloads = not self._backend.share_weights(self._baseline.settings, challenger)
        sides = (self._baseline, self._tried.get(challenger, self._baseline))
        return sum(2 * self._run_seconds(side) + reloads * self._backend.load_seconds for side in sides)
