"""Speed against depth, for the baseline and the winner."""

from collections.abc import Callable

from rigtune.engine.tuning.findings import DepthPoint
from rigtune.engine.tuning.search.confirmation import Contenders
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.workloads.presets import curve_depths

_REPEATS = 1
_PATIENCE = 5  # a run has hung once it has taken this many times its expected time, and these seconds more
_PATIENCE_SECONDS = 60.0
_OVERRUN_SHARE = 0.05  # of the budget
_FIRST_PROMPT = 10_000  # beyond those of the confirmation


def curve_seconds(runner: TrialRunner, sides: Contenders) -> float:
    if not (depths := curve_depths(runner.workload)):
        return 0.0
    return sum(
        runner.backend.switch_seconds(None, settings) + len(depths) * runner.run_seconds(settings, rates, _REPEATS)
        for settings, rates in sides.items()
    )


def measure_curve(runner: TrialRunner, sides: Contenders, note: Callable[[str], None]) -> list[DepthPoint]:
    """The last of the sides is the best. It goes first, in case the time runs out."""
    points: list[DepthPoint] = []
    for index, settings in enumerate(reversed(sides)):
        seconds = curve_seconds(runner, {settings: sides[settings]})
        overruns = seconds > runner.seconds_left + _OVERRUN_SHARE * runner.budget_seconds
        if seconds and overruns and runner.budget_is_limit:
            note("The budget left no time for the whole curve of speed against depth. Raise --budget.")
            break
        limit_seconds = _PATIENCE * (seconds + runner.fill_seconds(settings, sides[settings])) + _PATIENCE_SECONDS
        for number, depth in enumerate(curve_depths(runner.workload), _FIRST_PROMPT):
            trial = runner.measure(
                TrialStage.DEPTH, settings, _REPEATS, limit_seconds, first_prompt=number, depth=depth
            )
            if trial.prompt_tps and trial.decode_tps:
                points.append(
                    DepthPoint(
                        side="baseline" if index else "best",
                        depth=depth,
                        prompt_tps=trial.prompt_tps,
                        decode_tps=trial.decode_tps,
                    )
                )
    return sorted(points, key=lambda point: (point.side, point.depth))
