"""What is known of a model and measured on the engine, as plain data that needs no kernel to read."""

import statistics
from typing import Literal

import msgspec

from rigtune.engine.base.units import format_bytes


class Description(msgspec.Struct, kw_only=True):
    """What a model's header says."""

    name: str
    architecture: str
    synthetic: bool
    files: list[str]
    layers: int | None
    experts: int | None
    experts_used: int | None
    trained_context: int | None
    tokenizer: str | None
    chat_template: bool
    tensor_count: int
    tensor_bytes: int
    bytes_by_type: dict[str, int]
    active_bytes_per_token: int
    active_bytes_source: str
    embedded_support: bool
    unsupported_reason: str | None = None
    memory_bytes: int | None = None  # one copy of the repacked weights
    kv_bytes_per_token: int | None = None

    def sentence(self) -> str:
        experts = f", {self.experts_used} of {self.experts} experts used" if self.experts else ""
        return (
            f"{self.name}{' (synthetic)' if self.synthetic else ''}: {self.architecture}{experts}. "
            f"{format_bytes(self.tensor_bytes)}, of which a token reads {format_bytes(self.active_bytes_per_token)}."
        )

    def rows(self) -> list[tuple[str, str]]:
        types = ", ".join(f"{name} {format_bytes(size)}" for name, size in self.bytes_by_type.items())
        rows = {
            "Name": self.name + (" (synthetic: random weights)" if self.synthetic else ""),
            "Architecture": self.architecture,
            "Shards": len(self.files) if len(self.files) > 1 else None,
            "Layers": self.layers,
            "Experts": self.experts and f"{self.experts}, {self.experts_used} used per token",
            "Trained context": self.trained_context,
            "Tokenizer": self.tokenizer
            and f"{self.tokenizer}, {'with a' if self.chat_template else 'no'} chat template",
            "Tensors": f"{self.tensor_count}, {format_bytes(self.tensor_bytes)}" + (f" ({types})" if types else ""),
            "Read per token": f"{format_bytes(self.active_bytes_per_token)}, {self.active_bytes_source}",
            "Weights in memory": self.memory_bytes and format_bytes(self.memory_bytes),
            "KV cache per token": self.kv_bytes_per_token and format_bytes(self.kv_bytes_per_token),
            "Embedded engine": self.unsupported_reason or "supported",
        }
        return [(label, str(value)) for label, value in rows.items() if value]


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


class Observation(msgspec.Struct):
    """One level of evidence for where memory lies. When it is unavailable, the summary is the reason."""

    status: Literal["observed", "estimated", "unavailable"]
    summary: str
    details: dict[str, object] = {}


class PlacementEvidence(msgspec.Struct):
    requested: str
    topology: Observation
    policy: Observation
    pages: Observation
    traffic: Observation
    comparison: Observation

    def observations(self) -> list[tuple[str, Observation]]:
        return [(name, getattr(self, name)) for name in self.__struct_fields__[1:]]
