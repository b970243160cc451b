"""What the search asks of a back end's settings, and the thread counts that both back ends try."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.cores import CpuChoice
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.stages import TrialStage

BOTH_PHASES = (Phase.PROMPT, Phase.DECODE)
Config = Settings | LlamaSettings  # the settings of either back end
C = TypeVar("C", bound=Config)  # those of one back end throughout
Engine = tuple[type, str | None]  # a back end, and which of its builds
_CORE_SHARES = (3 / 4, 1 / 2, 7 / 8, 5 / 8, 1 / 4)  # likeliest first, since a budget may cut the list short


@dataclass(frozen=True)
class Stage(Generic[C]):
    """One question, asked of the best settings so far."""

    kind: TrialStage
    vary: Callable[[C], list[C]]
    # Those that it can change, each judged alone: the other's noise would only blur the choice. None: the goal.
    phases: tuple[Phase, ...] | None = None


class Space(Protocol[C]):
    """The settings of one back end that are worth trying."""

    @property
    def start(self) -> C: ...

    def stages(self) -> list[Stage[C]]:
        """Those that matter most come first."""

    def phase_key(self, settings: C, phase: Phase) -> Hashable:
        """The settings, with those blanked that cannot change this phase. Runs with equal keys can be pooled."""

    def thread_counts(self, settings: C) -> "ThreadCounts":
        """What the CPUs of these settings allow."""

    def with_threads(self, settings: C, threads: int | None, batch_threads: int | None) -> C: ...

    def full_context_tokens(self, settings: C) -> int:
        """The context that these settings must be seen to survive, or 0."""


AnySpace = Space[Any]  # in a list that holds one for each back end


@dataclass(frozen=True)
class ThreadCounts:
    physical: int
    most: int  # every CPU, within the quota
    step: int  # so that every node gets the same number

    @classmethod
    def of(cls, choice: CpuChoice, cpu_quota: float | None) -> "ThreadCounts":
        order = choice.order
        most = min(len(order), max(1, int(cpu_quota or len(order))))
        physical = min(most, sum(cpu.sibling == 0 for cpu in order))
        node_count = len({cpu.core.node for cpu in order})
        return cls(physical, most, node_count if physical >= 2 * node_count else 1)

    def coarse(self) -> list[int]:
        between = [share * self.physical for share in _CORE_SHARES]
        between.append((self.physical + self.most) / 2)
        stepped = [max(1, int(count) // self.step) * self.step for count in between]
        return list(dict.fromkeys([self.physical, self.most, *stepped]))

    def near(self, threads: int | None, direction: int) -> int:
        """Halfway to the next count of the coarse sweep."""
        threads = threads or self.physical
        beyond = [count for count in (*self.coarse(), self.step) if (count - threads) * direction > 0]
        gap = min((abs(count - threads) for count in beyond), default=0)
        return threads + direction * (gap // 2 // self.step * self.step)


def engine_of(settings: Config) -> Engine:
    return type(settings), settings.build if isinstance(settings, LlamaSettings) else None


def prompt_threads(settings: Config) -> int | None:
    return settings.batch_threads or settings.threads


def thread_stages(counts_of: Callable[[C], ThreadCounts], with_threads: Callable[[C, int, int], C]) -> list[Stage[C]]:
    def coarse(settings: C) -> list[C]:
        return [with_threads(settings, count, count) for count in counts_of(settings).coarse()]

    def fine(settings: C) -> list[C]:
        near = counts_of(settings).near
        return [
            with_threads(settings, near(settings.threads, direction), near(prompt_threads(settings), direction))
            for direction in (-1, 1)
        ]

    return [Stage(TrialStage.THREADS, vary, BOTH_PHASES) for vary in (coarse, fine)]
