"""Fresh, alternating runs of the baseline and its challengers, from which alone a verdict comes."""

from dataclasses import dataclass

from rigtune.engine.tuning.gain import paired_gain
from rigtune.engine.tuning.ledger import TrialRunner
from rigtune.engine.tuning.results import Goal, Trial
from rigtune.engine.tuning.space import Config

MIN_ROUNDS = 3
_OVERRUN = 1.05  # of the budget
_PATIENCE, _PATIENCE_SECONDS = 5, 30.0
Rates = dict[Config, tuple[float, float]]  # the expected prompt and decode speed of each side


class RunFailedError(Exception):
    pass


@dataclass(frozen=True)
class Rounds:
    runs: dict[Config, list[Trial]]

    def __len__(self) -> int:
        return min(map(len, self.runs.values()))

    def gain(
        self, baseline: Config, challenger: Config, goal: Goal, rivals: int = 1
    ) -> tuple[float, tuple[float, float]]:
        before, after = ([run.seconds(goal) for run in self.runs[side]] for side in (baseline, challenger))
        return paired_gain(before, after, rivals)

    def pooled(self, side: Config) -> Trial:
        runs = self.runs[side]
        pooled = runs[-1].with_runs([run.prompt_runs[0] for run in runs], [run.decode_runs[0] for run in runs])
        pooled.marks = list(dict.fromkeys(mark for run in runs for mark in run.marks))
        return pooled


def round_seconds(runner: TrialRunner, sides: Rates) -> float:
    order = list(sides)
    return sum(_turn_seconds(runner, order[index - 1], side, sides) for index, side in enumerate(order))


def _turn_seconds(runner: TrialRunner, before: Config, side: Config, sides: Rates) -> float:
    return runner.backend.switch_seconds(before, side) + runner.run_seconds(sides[side], 1)


def alternate(runner: TrialRunner, stage: str, sides: Rates, rounds: int, spare_seconds: float = 0.0) -> Rounds:
    """Only the clock can end it early: stopping when the interval looks good would bias it."""
    order, runs = list(sides), Rounds({side: [] for side in sides})
    # Where the pages fall differs from load to load, so sides that load apart must do so every time.
    fresh = any(runner.backend.switch_seconds(order[0], side) for side in order[1:])
    started, each_seconds = runner.spent_seconds, round_seconds(runner, sides)
    for number in range(rounds):
        each_seconds = (runner.spent_seconds - started) / number if number else each_seconds
        if runner.spent_seconds + each_seconds + spare_seconds > _OVERRUN * runner.budget_seconds:
            break
        for side in order[:: -1 if number % 2 else 1]:
            limit_seconds = _PATIENCE * _turn_seconds(runner, None, side, sides) + _PATIENCE_SECONDS
            if (run := runner.measure(stage, side, 1, limit_seconds, fresh)).error:
                raise RunFailedError(run.error)
            runs.runs[side].append(run)
    return runs


def hold_load(runner: TrialRunner, side: Config, rates: tuple[float, float], seconds: float) -> None:
    """Keep the winner working, in trials of about half a minute, so that its slowing shows in their rows."""
    until, each_seconds = runner.spent_seconds + seconds, runner.run_seconds(rates, 1) - runner.run_seconds(rates, 0)
    while (left_seconds := until - runner.spent_seconds) > 0:
        repeats = max(1, int(min(30, left_seconds) / each_seconds) - 1)
        limit_seconds = _PATIENCE * (runner.backend.switch_seconds(None, side) + runner.run_seconds(rates, repeats))
        if (run := runner.measure("soak", side, repeats, limit_seconds + _PATIENCE_SECONDS)).error:
            raise RunFailedError(run.error)
