"""What is measured on the engine, as plain data that needs no kernel to read."""

import statistics
from typing import Literal

import msgspec


class Workload(msgspec.Struct, frozen=True):
    prompt_tokens: int
    decode_tokens: int
    depth: int = 0

    @property
    def context(self) -> int:
        return self.depth + max(self.prompt_tokens, self.decode_tokens)


class StepCost(msgspec.Struct):
    """One kind of operation, per token. Times are means over the workers."""

    name: str
    busy_seconds: float
    waiting_seconds: float
    read_bytes: int  # of weights and KV cache


class Speeds(msgspec.Struct):
    """Tokens per second, a figure for each run."""

    prompt_runs: list[float]
    decode_runs: list[float]
    breakdown: dict[str, list[StepCost]] = {}  # by phase, where it was asked for

    @property
    def prompt_tps(self) -> float | None:
        return statistics.median(self.prompt_runs) if self.prompt_runs else None

    @property
    def decode_tps(self) -> float | None:
        return statistics.median(self.decode_runs) if self.decode_runs else None


class Rung(msgspec.Struct):
    """One level of evidence for where memory lies. When it is unavailable, the summary is the reason."""

    status: Literal["observed", "estimated", "unavailable"]
    summary: str
    details: dict[str, object] = {}


class PlacementEvidence(msgspec.Struct):
    requested: str
    topology: Rung
    policy: Rung
    pages: Rung
    traffic: Rung
    comparison: Rung

    def rungs(self) -> list[tuple[str, Rung]]:
        return [(name, getattr(self, name)) for name in self.__struct_fields__[1:]]
