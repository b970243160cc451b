"""A prediction, as plain data."""

from typing import Literal

import msgspec

from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import BackendName

UpgradeId = Literal["channels", "dimms", "socket", "vram"]


class NodeUse(msgspec.Struct):
    node: int
    needed_bytes: int
    capacity_bytes: int | None


class CardUse(msgspec.Struct, frozen=True):
    """The engine's own account of one card."""

    title: str
    weight_bytes: int
    kv_bytes: int
    work_bytes: int  # activations
    cache_bytes: int
    stream_bytes: int
    total_bytes: int
    free_bytes: int  # now, once the driver has taken its part

    def describe(self) -> str:
        sizes = {
            "weights": self.weight_bytes,
            "KV cache": self.kv_bytes,
            "activations": self.work_bytes,
            "cached experts": self.cache_bytes,
            "streamed experts": self.stream_bytes,
        }
        parts = ", ".join(f"{name} {format_bytes(size)}" for name, size in sizes.items() if size)
        return f"{self.title}: {format_bytes(self.total_bytes)} of the {format_bytes(self.free_bytes)} free ({parts})"


class GpuUse(msgspec.Struct, frozen=True):
    """Of all the GPUs that take part, together."""

    layers: int = 0  # whose attention, dense weights and KV cache they hold
    dense_bytes: int = 0
    kv_bytes: int = 0
    expert_cache_bytes: int = 0
    total_bytes: int = 0  # with activations
    capacity_bytes: int = 0
    short_bytes: int = 0
    is_resident: bool = False  # they hold every expert, and the host none
    cards: list[CardUse] = []  # empty where the figures are rough


class Memory(msgspec.Struct, kw_only=True):
    """The first four are of host memory. It is compared with what is installed, and not with what is free now."""

    weight_bytes: int  # with every copy of a mirror
    kv_bytes: int
    activation_bytes: int
    total_bytes: int
    fits: bool
    short_bytes: int
    mirrored: bool
    nodes: list[NodeUse]
    gpus: GpuUse
    context: int  # tokens

    def rows(self) -> list[tuple[str, str]]:
        fit = "fits" if self.fits else f"{format_bytes(self.short_bytes)} short"
        cache = f"KV cache {format_bytes(self.kv_bytes)} for {self.context} tokens"
        parts = f"weights {format_bytes(self.weight_bytes)}, {cache}"
        rows = [("Memory", f"an estimated {format_bytes(self.total_bytes)} ({parts}): {fit}")]
        if len(self.nodes) > 1:
            for use in self.nodes:
                capacity = f" of {format_bytes(use.capacity_bytes)}" if use.capacity_bytes else ""
                rows.append((f"  node {use.node}", format_bytes(use.needed_bytes) + capacity))
        gpus = self.gpus
        if gpus.total_bytes:
            parts = f"{gpus.layers} layers, and {format_bytes(gpus.expert_cache_bytes)} of experts"
            rows.append(("VRAM", f"{format_bytes(gpus.total_bytes)} of {format_bytes(gpus.capacity_bytes)} ({parts})"))
        return rows + [("", card.describe()) for card in gpus.cards]


class Upgrade(msgspec.Struct):
    id: UpgradeId
    change: str
    decode_tps: float | None = None  # None where there is nothing to buy, or no way to tell: `note` says which
    gain: float | None = None  # 0.1 is 10% faster
    note: str = ""


class Correction(msgspec.Struct, frozen=True):
    """Measured over predicted speed, in the trials most like a case."""

    decode: float = 1.0
    prompt: float = 1.0
    trials: int = 0
    of_this_model: bool = False


class Prediction(msgspec.Struct, kw_only=True):
    source: Literal["estimated"] = "estimated"
    decode_tps: float | None = None  # summed over the sequences
    prompt_tps: float | None = None
    limit_decode_tps: float | None = None  # if reading memory were all that a token took
    memory: Memory
    upgrades: list[Upgrade] = []
    unavailable: str | None = None  # why there are no speeds, and the remedy
    basis: list[str] = []  # what it is estimated from
    backend: BackendName
    settings: Settings
    workload: Workload
    bytes_per_second: float | None = None  # of host memory, with this placement
    host_bytes_per_token: int | None = None
    expert_bytes_per_token: int | None = None
    expert_hit_rate: float | None = None
    correction: Correction = Correction()
