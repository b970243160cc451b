"""A benchmark and its result, as plain data that needs no kernel to read."""

import statistics

import msgspec


class Workload(msgspec.Struct, frozen=True):
    prompt_tokens: int = 512
    decode_tokens: int = 64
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
