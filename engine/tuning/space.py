"""What the search asks of a back end's settings, and the thread counts that both back ends try."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from rigtune.engine.machine.cores import choose_cpus
from rigtune.engine.machine.topology import Topology

Phase = Literal["prompt", "decode"]
Config = Any  # the settings of either back end
_CORE_SHARES = (3 / 4, 1 / 2, 7 / 8, 5 / 8, 1 / 4)  # likeliest first, since a budget may cut the list short


@dataclass(frozen=True)
class Stage:
    """One question, asked of the best settings so far."""

    name: str
    vary: Callable[[Config], list[Config]]
    # Those that it can change, each judged alone: the other's noise would only blur the choice. None: the goal.
    phases: tuple[Phase, ...] | None = None


class Space(Protocol):
    @property
    def start(self) -> Config: ...

    def stages(self) -> list[Stage]:
        """Those that matter most come first."""

    def phase_key(self, settings: Config, phase: Phase) -> Hashable:
        """Settings with equal keys run this phase alike, so their runs can be pooled."""

    def with_threads(self, settings: Config, threads: int | None, batch_threads: int | None) -> Config: ...

    def full_context_tokens(self, settings: Config) -> int:
        """The context that these settings must be seen to survive, or 0."""


@dataclass(frozen=True)
class ThreadCounts:
    physical: int
    most: int  # every CPU, within the quota
    step: int  # so that every node gets the same number

    @classmethod
    def of(cls, topology: Topology, cores: str, nodes: str | None) -> "ThreadCounts":
        order = choose_cpus(topology, cores, nodes).order
        most = min(len(order), max(1, int(topology.cpu_quota or len(order))))
        physical, node_count = min(most, sum(cpu.sibling == 0 for cpu in order)), len({c.core.node for c in order})
        return cls(physical, most, node_count if physical >= 2 * node_count else 1)

    @property
    def suggested(self) -> int:
        return self.physical

    def coarse(self) -> list[int]:
        between = [*(share * self.physical for share in _CORE_SHARES), (self.physical + self.most) / 2]
        return list(
            dict.fromkeys([self.physical, self.most, *(max(1, n // self.step) * self.step for n in map(int, between))])
        )

    def near(self, threads: int | None, direction: int) -> int:
        """Halfway to the next count of the coarse sweep."""
        threads = threads or self.physical
        beyond = [count for count in (*self.coarse(), self.step) if (count - threads) * direction > 0]
        gap = min((abs(count - threads) for count in beyond), default=0)
        return threads + direction * (gap // 2 // self.step * self.step)

    @staticmethod
    def stages(
        counts_of: Callable[[Config], "ThreadCounts"], with_threads: Callable[[Config, int, int], Config]
    ) -> list[Stage]:
        def coarse(settings: Config) -> list[Config]:
            return [with_threads(settings, count, count) for count in counts_of(settings).coarse()]

        def fine(settings: Config) -> list[Config]:
            near, now = counts_of(settings).near, (settings.threads, settings.batch_threads or settings.threads)
            return [with_threads(settings, near(now[0], way), near(now[1], way)) for way in (-1, 1)]

        return [Stage("threads", vary, ("prompt", "decode")) for vary in (coarse, fine)]
