"""What a result tells of a llama-server beside its speed, as plain data: its layout, and any change in its answers."""

from collections import Counter
from typing import Literal

import msgspec

CPU = "CPU"
# `dense` is all of a layer but its routed experts, whose matrices are the other kinds.
PartKind = Literal["dense", "gate", "up", "gate_up", "down"]
MemorySource = Literal["load log", "fit tool", "corrected formula", "formula"]


class Part(msgspec.Struct, frozen=True):
    kind: PartKind
    device: str  # the name of one of the layout's devices
    size_bytes: int  # over all the layers of its run


class LayerRun(msgspec.Struct, frozen=True):
    """Neighbouring layers that are placed alike."""

    first: int
    count: int
    parts: list[Part]  # a kind comes twice if a pattern divides it between devices


class DeviceUse(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # as the build calls it, such as CUDA0
    label: str = ""  # what it is
    weight_bytes: int
    used_bytes: int | None = None  # with the KV cache and buffers. None for the CPU
    free_bytes: int | None = None  # before the server started
    source: MemorySource | None = None  # of `used_bytes`, which only the load log measures


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    devices: list[DeviceUse]  # the GPUs in the build's order, then the CPU
    layers: list[LayerRun]
    input: list[Part] = []  # the embeddings
    output: list[Part] = []
    is_estimate: bool = False  # the server chose some of it, and its log did not say how

    @property
    def layer_count(self) -> int:
        return sum(run.count for run in self.layers)

    def expert_shares(self) -> dict[str, float]:
        """By device, its share of the routed experts' bytes. Empty for a dense model."""
        held = Counter[str]()
        for run in self.layers:
            for part in run.parts:
                if part.kind != "dense":
                    held[part.device] += part.size_bytes
        return {device: size_bytes / held.total() for device, size_bytes in held.items()}


class AnswerChange(msgspec.Struct, frozen=True, kw_only=True):
    """How the winner's predictions of real text differ from the baseline's. A figure is None if it is unavailable."""

    changes: str  # the settings that can change answers, in words
    tokens: int = 0  # that were compared
    kl_divergence: float | None = None  # the mean, in nats
    same_top_share: float | None = None  # of the tokens at which both favour the same one
    method: str = ""
    unavailable: str | None = None  # why there are no figures, and the remedy

    def describe(self) -> str:
        if self.unavailable:
            return f"Answers can change with {self.changes}, by an unknown amount: {self.unavailable}"
        return (
            f"Answers change with {self.changes}: KL divergence {self.kl_divergence:.4f}, and the same likeliest token "
            f"{self.same_top_share:.1%} of the time ({self.tokens:,} tokens, {self.method})."
        )
