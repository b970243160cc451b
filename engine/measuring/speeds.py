"""A benchmark and its result, as plain data that needs no kernel to read."""

import statistics
from typing import Literal

import msgspec


class Traffic(msgspec.Struct, frozen=True, kw_only=True):
    """The requests that a workload's tests stand for."""

    name: Literal["chat", "agent", "long", "file"]
    read_tokens: int  # by one request, beyond those that the cache holds
    written_tokens: int
    clients: int = 1  # that are answered together
    path: str | None = None  # of a file of requests, whose text is never kept
    digest: str | None = None  # by which a change to that file is seen


class Workload(msgspec.Struct, frozen=True):
    prompt_tokens: int = 512
    decode_tokens: int = 64
    depth: int = 0
    traffic: Traffic | None = None

    @property
    def clients(self) -> int:
        return self.traffic.clients if self.traffic else 1

    @property
    def context(self) -> int:
        if self.traffic:  # an answer may follow the prompt
            return self.depth + self.prompt_tokens + self.decode_tokens
        return self.depth + max(self.prompt_tokens, self.decode_tokens)

    def describe(self) -> str:
        tests = f"prompt {self.prompt_tokens}, decode {self.decode_tokens}, depth {self.depth}"
        if self.clients > 1:
            tests += f", {self.clients} clients"
        return f"{self.traffic.name}: {tests}" if self.traffic else tests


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
