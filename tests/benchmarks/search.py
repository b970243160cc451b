"""How near the search comes to the optimum of simulated rigs, and how often it wins where nothing differs.

With an older checkout's packaging/src first on PYTHONPATH, it measures that checkout's search.
"""

import argparse
import math
import statistics
from dataclasses import asdict, replace

from benchmarks.rigs.catalogue import HELD_OUT, KNOWN
from rigtune.engine.tuning.results import goal_seconds
from support.simulation import SimulatedBackend

NEAR = 1.03


def optimum_seconds(rig):
    """Over every combination that the stages reach, with every thread count for each phase, offered or not."""
    # The way of reading is offered to the search, and changes no rig's speed.
    stages = [stage for stage in rig.space.stages() if stage.kind not in ("threads", "reading")]
    reached = {rig.without_threads(rig.space.start)}
    waiting = list(reached)
    while waiting:
        settings = waiting.pop()
        new = {rig.without_threads(other) for stage in stages for other in stage.vary(settings)} - reached
        reached |= new
        waiting += new
    seconds = math.inf
    for settings in reached:
        if not isinstance(rig.speeds(settings), str):
            counts = range(1, rig.most_threads(settings) + 1)
            speeds = [rig.speeds(_Threaded(settings, count)) for count in counts]
            seconds = min(seconds, goal_seconds(rig.goal, *map(max, zip(*speeds, strict=True)), 1))
    return seconds


class _Threaded:
    """Settings with another thread count, made without checking every value again."""

    def __init__(self, settings, count):
        vars(self).update(vars(settings), threads=count, batch_threads=count)


def run(rig, seed, most_trials, **options):
    """Return the time of the settings chosen, and the back end."""
    backend = SimulatedBackend(rig.speeds, seed, most_trials, rig.workload, **asdict(rig.conditions))
    outcome = backend.search(rig.space, goal=rig.goal, **options)
    return goal_seconds(rig.goal, *rig.speeds(outcome.best.settings), 1), backend


def with_history(rig, seed):
    """An earlier run on this machine, of a model that fills the memory channels sooner and likes SMT less."""
    from rigtune.engine.tuning.search.beliefs.surrogate import Foreknowledge

    policies = {name: replace(policy, saturation=0.85 * policy.saturation) for name, policy in rig.policies.items()}
    other = replace(rig, policies=policies, smt_gain=rig.smt_gain - 0.1, decode_tps=3 * rig.decode_tps)
    backend = SimulatedBackend(other.speeds, -1 - seed, math.inf, rig.workload, **asdict(rig.conditions))
    return {"foreknowledge": Foreknowledge(trials=backend.search(rig.space, goal=rig.goal).trials)}


def nearness(rigs, runs, most_trials, has_history):
    print(f"{'Simulated rig':46} {'within 3%':>9} {'worst':>7} {'trials':>7} {'most':>5} {'minutes':>8}")
    everything = []
    for rig in rigs:
        best_seconds = optimum_seconds(rig)
        results = []
        for seed in range(runs):
            seconds, backend = run(rig, seed, most_trials, **(with_history(rig, seed) if has_history else {}))
            results.append((seconds / best_seconds, backend.search_trials, backend.search_seconds / 60))
        _print_row(rig.name, results)
        everything += results
    _print_row("All", everything)


def _print_row(name, results):
    ratios, trials, minutes = zip(*results, strict=True)
    near = statistics.fmean(ratio <= NEAR for ratio in ratios)
    print(
        f"{name:46} {near:9.1%} {max(ratios) - 1:7.1%} {statistics.fmean(trials):7.1f} {max(trials):5} "
        f"{statistics.fmean(minutes):8.1f}",
        flush=True,
    )


def false_wins(runs):
    """Every setting is as fast as any other, under each rig's noise and drift in turn."""
    wins = 0
    for seed in range(runs):
        rig = KNOWN[seed % len(KNOWN)]
        backend = SimulatedBackend(
            lambda settings, stage: (200, 15), seed, math.inf, rig.workload, **asdict(rig.conditions)
        )
        wins += backend.search(rig.space, goal=rig.goal).verdict == "faster"
    print(f"False wins where nothing differs: {wins} of {runs} simulated runs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="use the rigs that the search was not developed on")
    parser.add_argument("--runs", type=int, default=20, help="of each rig")
    parser.add_argument("--trials", type=float, default=30, help="after which a search is stopped, or inf")
    parser.add_argument("--history", action="store_true", help="start from a run of another model")
    parser.add_argument("--flat-runs", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.runs:
        nearness(HELD_OUT if arguments.held_out else KNOWN, arguments.runs, arguments.trials, arguments.history)
    if arguments.flat_runs:
        false_wins(arguments.flat_runs)


if __name__ == "__main__":
    main()
