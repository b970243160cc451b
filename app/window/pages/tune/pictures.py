"""Turns a run into what the summary's charts draw."""

import math
from itertools import pairwise

import msgspec

from rigtune.app.state.candidates import Candidate, capitalised, intervals_of, speed_of
from rigtune.app.state.tuning_run import Step, TuningRun, is_searched
from rigtune.app.window.pages.tune.wording import stage_name
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import StepCost
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.stages import TrialStage
from rigtune.widgets.charts.canvas import format_speed, round_ticks
from rigtune.widgets.charts.line_chart import Level, Plot, Point, Series
from rigtune.widgets.tuning.candidate_bars import Bar, Standing
from rigtune.widgets.tuning.time_bars import Share
from rigtune.widgets.tuning.waterfall import Column

MOST_BARS = 14
_MOST_FAILURES = 2  # that go before faster candidates
_MOST_CHANGES = 5
_REGIONS = {TrialStage.CONFIRM: "Confirm", TrialStage.SOAK: "Heat soak", TrialStage.HOT: "Hot"}
_HIGHEST_LIMIT = 3  # times the best speed; a line above that would flatten the rest


def progress_plot(run: TuningRun, phase: Phase) -> Plot:
    steps = [step for step in run.steps if step.trial.stage not in (TrialStage.DEPTH, TrialStage.FULL_CONTEXT)]
    baseline = run.baseline
    if not steps or not baseline:
        return Plot(empty_text="Each trial appears here as it ends." if run.is_running else "No trial is recorded.")

    def point(step: Step) -> Point:
        speed = speed_of(step.trial, phase) or 0
        return Point(step.at, speed, tip=f"{format_speed(speed)} tokens/s\n{step.trial.describe(baseline.settings)}")

    worked = [step for step in steps if not step.trial.error]
    searched = [step for step in worked if is_searched(step.trial)]
    held_out = [step for step in worked if not is_searched(step.trial)]
    leading = [Point(step.at, speed_of(step.leader, phase) or 0) for step in steps if step.leader]
    if run.is_confirmed and run.best and held_out:  # the confirmation may have overruled the search
        leading = [point for point in leading if point.x < held_out[0].at]
        leading += [Point(step.at, speed_of(run.best, phase) or 0) for step in (held_out[0], held_out[-1])]
    series = [
        Series(leading, "accent", "steps", "none"),
        Series([point(step) for step in searched if not step.took_the_lead], "muted", "none", "speck"),
        Series([point(step) for step in searched if step.took_the_lead], "accent", "none"),
        Series([point(s) for s in held_out if s.trial.settings == baseline.settings], "soft", "none", "diamond"),
        Series([point(s) for s in held_out if s.trial.settings != baseline.settings], "accent", "none", "diamond"),
    ]
    regions = {"Search": 0.0}
    for before, step in pairwise(steps):
        if step.trial.stage in _REGIONS:
            regions.setdefault(_REGIONS[step.trial.stage], (before.at + step.at) / 2)
    end = max(steps[-1].at, run.budget_end if run.has_times else 0)
    starts = [(start, name) for name, start in regions.items()]
    return Plot(series, (0, end), _time_ticks(end, run.has_times), _levels(run, phase), starts)


def _time_ticks(end: float, has_times: bool) -> list[tuple[float, str]]:
    if not has_times:
        return [(tick, f"{tick:g}" if tick else "trial") for tick in round_ticks(end, 7) if tick.is_integer()]
    unit_seconds, unit = (60, "min") if end >= 300 else (1, "s")
    *ticks, last = round_ticks(end / unit_seconds, 7)
    return [*((tick * unit_seconds, f"{tick:g}") for tick in ticks), (last * unit_seconds, f"{last:g} {unit}")]


def _levels(run: TuningRun, phase: Phase) -> list[Level]:
    if not (run.baseline and run.best):
        return []
    before = speed_of(run.baseline, phase) or 0
    best = speed_of(run.best, phase) or 0
    levels = [Level("Baseline", before, format_speed(before))]
    if run.best.settings != run.baseline.settings:
        levels.append(Level("Best", best, format_speed(best), "accent", "none"))
    if phase == Phase.DECODE and run.limit_tps and run.limit_tps <= _HIGHEST_LIMIT * best:
        levels.append(Level("Limit", run.limit_tps, f"≈ {format_speed(run.limit_tps)}", line="dashed"))
    return levels


def candidate_bars(run: TuningRun, phase: Phase) -> list[Bar]:
    """If there are too many, those that tell the most."""
    candidates = run.candidates
    if not candidates:
        return []
    leaders = {step.trial.settings for step in run.steps if step.took_the_lead}
    baseline = candidates[0].pooled.settings

    def bar(candidate: Candidate, interval: tuple[float, float] | None) -> Bar:
        trial = candidate.pooled
        speed = None if trial.error else speed_of(trial, phase)
        tip = capitalised(trial.describe(baseline))
        if speed and interval:
            tip += f"\n95% interval {format_speed(interval[0])} to {format_speed(interval[1])} tokens/s"
        standing: Standing = "tried"
        if trial.settings == baseline:
            standing = "baseline"
        elif run.best and trial.settings == run.best.settings:
            standing = "best"
        elif trial.settings in leaders and run.best and run.best.settings != baseline:
            standing = "led"
        warning = trial.error or ("Disturbed" if trial.marks else "")
        return Bar(
            stage_name(candidate.stage), candidate.name, speed, interval if speed else None, standing, warning, tip
        )

    bars = [bar(*pair) for pair in zip(candidates, intervals_of(candidates, phase), strict=True)]
    groups = list(dict.fromkeys(each.group for each in bars))
    fastest = {group: max((b for b in bars if b.group == group), key=lambda b: b.speed or 0) for group in groups}

    failures = [index for index, each in enumerate(bars) if not each.speed][:_MOST_FAILURES]

    def dullness(index: int) -> tuple[bool, bool, bool, bool, float]:
        each = bars[index]
        is_outside_verdict = each.standing not in ("baseline", "best")
        is_runner_up = each is not fastest[each.group]
        return (is_outside_verdict, is_runner_up, index not in failures, each.standing != "led", -(each.speed or 0))

    kept = sorted(sorted(range(len(bars)), key=dullness)[:MOST_BARS])
    return sorted((bars[index] for index in kept), key=lambda each: groups.index(each.group))


def gain_columns(run: TuningRun) -> list[Column]:
    """In tokens/s where the goal is one phase, and otherwise as a share of the baseline's speed."""
    baseline = run.baseline
    best = run.best
    if not (baseline and best):
        return []
    phase = None if run.goal == "request" else Phase(run.goal)
    first = (speed_of(baseline, phase) or 0) if phase else 100.0
    unit = "" if phase else "%"

    def value_of(trial: Trial) -> float:
        if not phase and run.outcome and trial == run.outcome.challenger:  # as the verdict has it, from the pairs
            return first * (1 + (run.outcome.gain or 0))
        return first * (1 + (run.gain(trial) or 0))

    def figure(value: float) -> str:
        return format_speed(value) + unit

    columns = [Column("baseline", 0, first, figure(first), "Baseline", "your settings")]
    last = value_of(best)
    limit = value_of(msgspec.structs.replace(best, decode_tps=run.limit_tps)) if run.limit_tps else 0
    has_limit = last < limit <= _HIGHEST_LIMIT * last
    if best.settings != baseline.settings:
        for name, gain in _changes(run):
            start = columns[-1].end
            step = f"{start * gain:+,.{1 if first >= 10 else 2}f}{unit}".replace("-", "\N{MINUS SIGN}")
            columns.append(Column("change", start, start * (1 + gain), step, capitalised(name)))
        if not run.is_confirmed:
            columns.append(Column("result", 0, last, figure(last), "Best so far", "unconfirmed"))
        else:
            note = f"{last / limit:.0%} of the limit" if has_limit else "confirmed"
            columns.append(Column("result", 0, last, figure(last), "Tuned", note))
    elif run.outcome and run.outcome.challenger:
        closest = value_of(run.outcome.challenger)
        columns.append(Column("baseline", 0, closest, figure(closest), "Closest challenger", "no sure gain"))
    if has_limit:
        columns.append(
            Column("limit", last, limit, f"≈ {figure(limit)}", "Memory limit", f"{figure(limit - last)} left")
        )
    return columns if len(columns) > 1 else []


def _changes(run: TuningRun) -> list[tuple[str, float]]:
    """The smallest are joined, if there are too many. Until the verdict, each new leader is a change."""
    if run.outcome and run.outcome.contributions:
        changes = [(step.change, step.gain) for step in run.outcome.contributions]
    else:
        changes = run.leads()
    if len(changes) <= _MOST_CHANGES:
        return changes
    largest = sorted(changes, key=lambda change: -abs(change[1]))[: _MOST_CHANGES - 1]
    rest = [change for change in changes if change not in largest]
    joined = math.prod(1 + gain for _, gain in rest) - 1
    return [*(change for change in changes if change in largest), (f"{len(rest)} smaller changes", joined)]


def contenders_of(run: TuningRun) -> dict[str, Trial]:
    if not (run.baseline and run.best):
        return {}
    contenders = {"Baseline": run.baseline}
    if run.best.settings != run.baseline.settings:
        contenders["Tuned" if run.is_confirmed else "Best"] = run.best
    elif run.outcome and run.outcome.challenger:
        contenders["Challenger"] = run.outcome.challenger
    return contenders


def timed_shares(costs: list[StepCost]) -> list[Share]:
    """From the embedded engine's own timing of each step."""
    attention = [cost for cost in costs if cost.name.startswith("attention") and cost.name != "attention output"]
    weights = [cost for cost in costs if cost.read_bytes and cost not in attention]
    rest = [cost for cost in costs if cost not in attention and cost not in weights]

    def share(name: str, colour: str, members: list[StepCost]) -> Share:
        lines = [f"{cost.name}: {1e3 * cost.busy_seconds:.2f} ms" for cost in members]
        read_bytes = sum(cost.read_bytes for cost in members)
        if read_bytes:
            lines.append(f"{format_bytes(read_bytes)} read")
        return Share(name, colour, 1e3 * sum(cost.busy_seconds for cost in members), "\n".join(lines))

    return [
        share("Weights", "strong_bar", weights),
        share("Attention", "accent", attention),
        Share("Waiting for other threads", "warning", 1e3 * sum(cost.waiting_seconds for cost in costs)),
        share("The rest", "neutral_bar", rest),
    ]


def estimated_shares(decode_tps: float, limit_tps: float) -> list[Share]:
    """For an engine that does not time its steps."""
    reading_ms = 1e3 / limit_tps
    return [
        Share("Reading memory at its ceiling", "strong_bar", reading_ms),
        Share("Arithmetic, waiting and the rest", "neutral_bar", max(0, 1e3 / decode_tps - reading_ms)),
    ]
