"""The trade between prompt and decode speed, where no settings are best at both."""

from itertools import pairwise
from typing import NamedTuple

from rigtune.engine.tuning.findings import TradePoint
from rigtune.engine.tuning.results import describe_changes
from rigtune.engine.tuning.search.space import Config

_CONFLICT = 1.05  # a smaller lead may be noise, and is not worth a choice


class Estimated(NamedTuple):
    settings: Config
    prompt_tps: float
    decode_tps: float


def trade_of(tried: list[Estimated], baseline: Config) -> list[TradePoint]:
    """The settings that answer soonest for some mix of reading and writing, or nothing if one serves every mix."""
    front: list[Estimated] = []
    for each in sorted(tried, key=lambda each: each.decode_tps, reverse=True):
        if front and each.prompt_tps < _CONFLICT * front[-1].prompt_tps:
            continue
        while front and _is_superseded(front, each):
            front.pop()
        front.append(each)
    if len(front) < 2:
        return []
    starts = [0.0, *(_break_even(*pair) for pair in pairwise(front))]
    return [
        TradePoint(
            changes=describe_changes(baseline, each.settings),
            prompt_tps=each.prompt_tps,
            decode_tps=each.decode_tps,
            from_read_per_written=start,
        )
        for each, start in zip(front, starts, strict=True)
    ]


def _is_superseded(front: list[Estimated], reader: Estimated) -> bool:
    """Whether the front's last decodes hardly faster, or is overtaken before it overtakes the one before it."""
    if front[-1].decode_tps < _CONFLICT * reader.decode_tps:
        return True
    return len(front) > 1 and _break_even(front[-1], reader) <= _break_even(front[-2], front[-1])


def _break_even(writer: Estimated, reader: Estimated) -> float:
    """The tokens read for each one written at which both take as long."""
    return (1 / reader.decode_tps - 1 / writer.decode_tps) / (1 / writer.prompt_tps - 1 / reader.prompt_tps)
