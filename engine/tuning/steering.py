"""Lets a person narrow or widen a search: pinned settings, further values to try, or the whole grid."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import msgspec

from rigtune.engine.declarations import declarations_of
from rigtune.engine.errors import InputError, suggestion
from rigtune.engine.tuning.space import Config, Phase, Space, Stage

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
            if name not in declared:
                raise InputError(f"There is no setting {name[:60]!r}. {suggestion(name, declared)}")
            return name, value

        overrides = cls({name: value or None for name, value in map(split, pins)}, {}, grid)
        for name, text in map(split, tries):
            if name in overrides.pins or name == "context":
                raise InputError(f"{name} is {'never swept' if name == 'context' else 'pinned'}. Leave out its --try.")
            overrides.tries.setdefault(name, []).extend([text] if "LIST" in declared[name].metavar else text.split(","))
        for name, value in [
            *overrides.pins.items(),
            *((n, v) for n, values in overrides.tries.items() for v in values),
        ]:
            for kind in (kind for kind in kinds if name in declarations_of(kind) and value is not None):
                kind(**{name: value})
        return overrides

    def pinned(self, settings: Config, start: Config) -> Config:
        names = self.pins.keys() & declarations_of(type(start))
        return (
            replace(settings, **{name: self.pins[name] or getattr(start, name) for name in names})
            if names
            else settings
        )


class OverriddenSpace:
    def __init__(self, space: Space, overrides: Overrides) -> None:
        self._space, self._overrides = space, overrides
        self.start = self._pin(space.start)

    def stages(self) -> list[Stage]:
        def pinned(stage: Stage, settings: Config) -> list[Config]:
            return list(dict.fromkeys(map(self._pin, stage.vary(settings))))

        def asked(name: str, settings: Config) -> list[Config]:
            return [replace(settings, **{name: value}) for value in self._overrides.tries[name]]

        names = [name for name in self._overrides.tries if name in declarations_of(type(self.start))]
        # What was asked for by name must not be what the budget cuts off.
        stages = [Stage("asked for", partial(asked, name)) for name in names]
        own = [replace(stage, vary=partial(pinned, stage)) for stage in self._space.stages()]
        if self._overrides.grid:
            return [Stage("grid", partial(_grid, own + stages))]
        return [*(s for s in own if s.name == "start"), *stages, *(s for s in own if s.name != "start")]

    def phase_key(self, settings: Config, phase: Phase) -> Hashable:
        return self._space.phase_key(settings, phase)

    def with_threads(self, settings: Config, threads: int | None, batch_threads: int | None) -> Config:
        return self._pin(self._space.with_threads(settings, threads, batch_threads))

    def full_context_tokens(self, settings: Config) -> int:
        return self._space.full_context_tokens(settings)

    def _pin(self, settings: Config) -> Config:
        return self._overrides.pinned(settings, self._space.start)


def _grid(stages: list[Stage], start: Config) -> list[Config]:
    """Every combination, with the early stages changing slowest, since those are the ones that reload."""
    combinations = [start]
    for stage in stages:
        combinations = list(dict.fromkeys(other for own in combinations for other in (own, *stage.vary(own))))
        if len(combinations) > MAX_GRID_TRIALS:
            raise InputError(f"The grid has over {MAX_GRID_TRIALS:,} trials. Narrow it with --pin.")
    return combinations
