"""Ranks builds against each other, from the rounds in which all of them ran."""

from collections.abc import Mapping
from dataclasses import dataclass

from rigtune.engine.tuning.findings import Rank
from rigtune.engine.tuning.results import Goal, describe_changes
from rigtune.engine.tuning.search.confirmation import Rounds
from rigtune.engine.tuning.search.space import Config, Engine, engine_of


@dataclass(frozen=True)
class NamedBuild:
    name: str
    program: str | None = None


def ranking_of(rounds: Rounds, baseline: Config, builds: Mapping[Engine, NamedBuild], goal: Goal) -> list[Rank]:
    """The baseline stands for its own build, unless that build's challenger has beaten it."""
    challengers = [contender for contender in rounds.runs if contender != baseline]
    gains = {each: rounds.gain(baseline, each, goal, len(challengers)) for each in rounds.runs}
    entries = {engine_of(baseline): baseline}
    for challenger in challengers:
        _, (lowest_gain, _) = gains[challenger]
        if engine_of(challenger) not in entries or lowest_gain > 0:
            entries[engine_of(challenger)] = challenger
    order = sorted(entries.values(), key=lambda settings: gains[settings][0], reverse=True)
    ranks = []
    for settings in order:
        pooled = rounds.pooled(settings)
        build = builds[engine_of(settings)]
        behind, behind_interval = rounds.gain(order[0], settings, goal, max(1, len(order) - 1))
        ranks.append(
            Rank(
                build=build.name,
                backend=pooled.backend,
                program=build.program,
                changes=describe_changes(baseline, settings),
                prompt_tps=pooled.prompt_tps or 0.0,
                decode_tps=pooled.decode_tps or 0.0,
                gain=gains[settings][0],
                gain_interval=gains[settings][1],
                behind=behind,
                behind_interval=behind_interval,
            )
        )
    return ranks
