"""Shares a winner's gain among its changes."""

import math
from collections.abc import Callable
from dataclasses import replace

from rigtune.engine.base.declarations import differences
from rigtune.engine.tuning.results import Contribution, describe_values
from rigtune.engine.tuning.search.search import Search
from rigtune.engine.tuning.search.space import C, Config

_MOST_DOUBT = 0.025  # changes that the trials cannot tell apart better than this are told as one


def contributions_of(
    search: Search[C], baseline: Config, winner: C, start_gain: float, seconds: Callable[[float, float], float]
) -> list[Contribution]:
    """The changes are made one stage at a time, and the search's estimates tell what each gains.

    `start_gain` is the logarithm of the gain of the search's start over the baseline. `seconds` is the goal's time at a
    prompt and a decode speed.
    """
    groups = search.changes_by_stage(winner)
    steps = [search.start]
    for names in groups:
        steps.append(replace(steps[-1], **{name: getattr(winner, name) for name in names}))
    times = [seconds(each.prompt_tps, each.decode_tps) for each in search.estimated(steps)]
    tried = {trial.settings for trial in search.trials()}
    prospects = search.prospects(steps)
    contributions = []
    told = 0  # the step up to which gains have been told
    for index in range(1, len(steps)):
        doubt = prospects.doubts(steps[told])[prospects.places[steps[index]]]
        if index == len(groups) or steps[index] in tried or doubt < _MOST_DOUBT:
            names = [name for group in groups[told:index] for name in group]
            change = describe_values(winner, [name for name in names if name != "cores"] or names)
            contributions.append(Contribution(change, times[told] / times[index] - 1))
            told = index
    if search.start != baseline and math.isfinite(start_gain):
        is_same_back_end = type(baseline) is type(winner)
        names = differences(baseline, search.start) if is_same_back_end else ["engine"]
        contributions.insert(0, Contribution(describe_values(search.start, names), math.expm1(start_gain)))
    return contributions
