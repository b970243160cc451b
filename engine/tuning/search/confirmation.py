"""Fresh, alternating runs of the baseline and its challengers, from which alone a verdict comes."""

from dataclasses import dataclass

from rigtune.engine.tuning.results import Goal, Trial
from rigtune.engine.tuning.search.gain import paired_gain
from rigtune.engine.tuning.search.space import Config
from rigtune.engine.tuning.search.trial_runner import TrialRunner

MIN_ROUNDS = 3
_OVERRUN = 1.05  # of the budget
_PATIENCE = 5  # a run has hung once it has taken this many times its expected time, and these seconds more
_PATIENCE_SECONDS = 30.0
_UNHURRIED_SECONDS = 600.0  # where no limit was set, a machine that turns busy must not look like a hang
_SOAK_TRIAL_SECONDS = 30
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
        before = [run.seconds(goal) for run in self.runs[baseline]]
        after = [run.seconds(goal) for run in self.runs[challenger]]
        return paired_gain(before, after, rivals)

    def pooled(self, side: Config) -> Trial:
        runs = self.runs[side]
        pooled = runs[-1].with_runs([run.prompt_runs[0] for run in runs], [run.decode_runs[0] for run in runs])
        pooled.marks = list(dict.fromkeys(mark for run in runs for mark in run.marks))
        return pooled


def round_seconds(runner: TrialRunner, sides: Rates) -> float:
    order = list(sides)
    return sum(_turn_seconds(runner, order[index - 1], side, sides) for index, side in enumerate(order))


def _turn_seconds(runner: TrialRunner, before: Config | None, side: Config, sides: Rates) -> float:
    return runner.backend.switch_seconds(before, side) + runner.run_seconds(sides[side], 1)


def alternate(runner: TrialRunner, stage: str, sides: Rates, rounds: int, spare_seconds: float = 0.0) -> Rounds:
    """Only the clock can end it early: stopping when the interval looks good would bias it."""
    order = list(sides)
    done = Rounds({side: [] for side in sides})
    # Where the pages fall differs from load to load, so sides that load apart must do so every time.
    fresh = any(runner.backend.switch_seconds(order[0], side) for side in order[1:])
    started = runner.spent_seconds
    for number in range(rounds):
        each_seconds = (runner.spent_seconds - started) / number if number else round_seconds(runner, sides)
        overruns = runner.spent_seconds + each_seconds + spare_seconds > _OVERRUN * runner.budget_seconds
        if overruns and (runner.budget_is_limit or number >= MIN_ROUNDS):
            break
        for side in reversed(order) if number % 2 else order:
            expected_seconds = _turn_seconds(runner, None, side, sides)
            done.runs[side].append(_run(runner, stage, side, 1, expected_seconds, fresh))
    return done


def hold_load(runner: TrialRunner, side: Config, rates: tuple[float, float], seconds: float) -> None:
    """Keep the winner working, in trials of about half a minute, so that its slowing shows in their rows."""
    until = runner.spent_seconds + seconds
    each_seconds = runner.run_seconds(rates, 1) - runner.run_seconds(rates, 0)
    while (left_seconds := until - runner.spent_seconds) > 0:
        repeats = max(1, int(min(_SOAK_TRIAL_SECONDS, left_seconds) / each_seconds) - 1)
        expected_seconds = runner.backend.switch_seconds(None, side) + runner.run_seconds(rates, repeats)
        _run(runner, "soak", side, repeats, expected_seconds, fresh=False)


def _run(runner: TrialRunner, stage: str, side: Config, repeats: int, expected_seconds: float, fresh: bool) -> Trial:
    grace_seconds = _PATIENCE_SECONDS if runner.budget_is_limit else _UNHURRIED_SECONDS
    run = runner.measure(stage, side, repeats, _PATIENCE * expected_seconds + grace_seconds, fresh)
    if run.error:
        raise RunFailedError(run.error)
    return run
