"""Learns from failed trials which other settings are likely to fail, as beyond a cliff of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rigtune.engine.base.declarations import differences
from rigtune.engine.tuning.search.beliefs.surrogate import THREAD_SETTINGS, Floats
from rigtune.engine.tuning.search.space import Config

_CHANCE_BEYOND = 0.01  # of working, for settings that have all that a failed trial is blamed for
_CHANCE_RELIEVED = 0.75  # for those that also have less of something else


@dataclass(frozen=True)
class _Suspect:
    name: str
    failed: Any
    worked: Any

    def is_in(self, settings: Config) -> bool:
        """A number further from the one that worked is no better."""
        value = getattr(settings, self.name)
        if all(type(each) is int for each in (value, self.failed, self.worked)):
            return bool((value - self.failed) * (self.failed - self.worked) >= 0)
        return bool(value == self.failed)


def chances_of_working(candidates: Sequence[Config], working: Sequence[Config], failed: Sequence[Config]) -> Floats:
    chances = np.ones(len(candidates))
    for failure in failed:
        suspects = _suspects(failure, working)
        held = np.mean([[suspect.is_in(settings) for settings in candidates] for suspect in suspects], axis=0)
        own_chances = np.where(held == 1, _CHANCE_BEYOND, 1 - held / 3)
        if any(type(suspect.failed) is int for suspect in suspects):  # sizes draw on the same memory
            for place in np.flatnonzero(held == 1).tolist():
                if _has_a_smaller_size(candidates[place], failure, suspects):
                    own_chances[place] = _CHANCE_RELIEVED
        chances *= own_chances
    if not failed:
        return chances
    known = dict.fromkeys(working, 1.0) | dict.fromkeys(failed, 0.0)
    return np.array([known.get(settings, chance) for settings, chance in zip(candidates, chances, strict=True)])


def _has_a_smaller_size(settings: Config, failure: Config, suspects: list[_Suspect]) -> bool:
    names = set(differences(failure, settings)) - {*THREAD_SETTINGS, *(suspect.name for suspect in suspects)}
    pairs = ((getattr(settings, name), getattr(failure, name)) for name in names)
    return any(type(own) is type(failed) is int and own < failed for own, failed in pairs)


def _suspects(failure: Config, working: Sequence[Config]) -> list[_Suspect]:
    """What sets it apart from the nearest settings that worked, and then from any others that have all of that."""

    def blamed(other: Config) -> list[str]:
        """Threads are blamed only when nothing else differs."""
        names = differences(other, failure)
        return [name for name in names if name not in (*THREAD_SETTINGS, "cores")] or names

    def distance(other: Config) -> tuple[bool, int]:
        names = blamed(other)
        return not set(names) & set(THREAD_SETTINGS), len(names)

    suspects: list[_Suspect] = []
    for other in sorted(working, key=distance):
        if all(suspect.is_in(other) for suspect in suspects):
            suspects += [_Suspect(name, getattr(failure, name), getattr(other, name)) for name in blamed(other)]
    return suspects
