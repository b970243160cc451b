"""Lets a person narrow or widen a search: pinned settings, further values to try, or the whole grid."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Generic

import msgspec

from rigtune.engine.base.declarations import declarations_of
from rigtune.engine.base.errors import InputError, suggestion
from rigtune.engine.base.phase import Phase
from rigtune.engine.tuning.search.space import C, Space, Stage, ThreadCounts
from rigtune.engine.tuning.stages import TrialStage

MAX_GRID_TRIALS = 20_000


class Overrides(msgspec.Struct, frozen=True):
    pins: dict[str, str | None] = {}  # None keeps the baseline's value
    tries: dict[str, list[str]] = {}
    grid: bool = False

    @classmethod
    def parse(cls, pins: tuple[str, ...], tries: tuple[str, ...], grid: bool, kinds: list[type]) -> "Overrides":
        declared = {name: each for kind in kinds for name, each in declarations_of(kind).items()}

        def split(text: str) -> tuple[str, str]:
            name, _, value = (part.strip() for part in text.partition("="))
            name = name.lstrip("-").replace("-", "_")
            if name == "build":
                raise InputError("A build is no setting. Give each with a --llama-dir of its own.")
            if name not in declared:
                raise InputError(f"There is no setting {name[:60]!r}. {suggestion(name, declared)}")
            return name, value

        def check(name: str, value: str) -> None:
            for kind in kinds:
                if name in declarations_of(kind):
                    kind(**{name: value})

        overrides = cls({name: value or None for name, value in map(split, pins)}, {}, grid)
        for name, pinned in overrides.pins.items():
            if pinned is not None:
                check(name, pinned)
        for name, text in map(split, tries):
            if name == "context":
                raise InputError("context is never swept. Leave out its --try.")
            if name == "parallel":
                raise InputError(
                    "parallel is never swept: more sequences raise the sum of their speeds, and slow each one. "
                    "Tune with one --parallel N at a time."
                )
            if name in overrides.pins:
                raise InputError(f"{name} is pinned. Leave out its --try.")
            has_own_commas = "LIST" in declared[name].metavar
            for value in [text] if has_own_commas else text.split(","):
                check(name, value)
                overrides.tries.setdefault(name, []).append(value)
        return overrides

    def asked_values(self) -> list[tuple[str, str]]:
        """Each setting that is given a value by name, with that value."""
        pinned = [(name, value) for name, value in self.pins.items() if value]
        return pinned + [(name, value) for name, values in self.tries.items() for value in values]

    def pinned(self, settings: C, start: C) -> C:
        names = self.pins.keys() & declarations_of(type(start))
        return _changed(settings, {name: self.pins[name] or getattr(start, name) for name in names})


class OverriddenSpace(Generic[C]):
    def __init__(self, space: Space[C], overrides: Overrides) -> None:
        self._space = space
        self._overrides = overrides
        self.start = self._pin(space.start)

    def stages(self) -> list[Stage[C]]:
        def pinned(stage: Stage[C], settings: C) -> list[C]:
            return list(dict.fromkeys(map(self._pin, stage.vary(settings))))

        def asked(name: str, settings: C) -> list[C]:
            return [_changed(settings, {name: value}) for value in self._overrides.tries[name]]

        names = [name for name in self._overrides.tries if name in declarations_of(type(self.start))]
        # What was asked for by name must not be what the budget cuts off.
        stages = [Stage(TrialStage.ASKED_FOR, partial(asked, name)) for name in names]
        own = [replace(stage, vary=partial(pinned, stage)) for stage in self._space.stages()]
        if self._overrides.grid:
            return [Stage(TrialStage.GRID, partial(_grid, own + stages))]
        first = [stage for stage in own if stage.kind == TrialStage.START]
        rest = [stage for stage in own if stage.kind != TrialStage.START]
        return first + stages + rest

    def phase_key(self, settings: C, phase: Phase) -> Hashable:
        return self._space.phase_key(settings, phase)

    def thread_counts(self, settings: C) -> ThreadCounts:
        return self._space.thread_counts(settings)

    def with_threads(self, settings: C, threads: int | None, batch_threads: int | None) -> C:
        return self._pin(self._space.with_threads(settings, threads, batch_threads))

    def full_context_tokens(self, settings: C) -> int:
        return self._space.full_context_tokens(settings)

    def _pin(self, settings: C) -> C:
        return self._overrides.pinned(settings, self._space.start)


def _changed(settings: C, values: dict[str, Any]) -> C:
    """Settings parse their own values, so these may be text."""
    return replace(settings, **values) if values else settings


def _grid(stages: list[Stage[C]], start: C) -> list[C]:
    """Every combination, with the early stages changing slowest, since those are the ones that reload."""
    combinations = [start]
    for stage in stages:
        combinations = list(dict.fromkeys(other for own in combinations for other in (own, *stage.vary(own))))
        if len(combinations) > MAX_GRID_TRIALS:
            raise InputError(f"The grid has over {MAX_GRID_TRIALS:,} trials. Narrow it with --pin.")
    return combinations
