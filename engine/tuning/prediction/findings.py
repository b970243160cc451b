"""A prediction, as plain data."""

from typing import Literal

import msgspec

from rigtune.engine.base.settings import Settings
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.results import BackendName

UpgradeId = Literal["channels", "dimms", "socket", "vram"]


class NodeUse(msgspec.Struct):
    node: int
    needed_bytes: int
    capacity_bytes: int | None


class GpuUse(msgspec.Struct):
    """Of all the GPUs that take part, together."""

    layers: int = 0  # whose attention, dense weights and KV cache they hold
    dense_bytes: int = 0
    kv_bytes: int = 0
    expert_cache_bytes: int = 0
    capacity_bytes: int = 0

    @property
    def needed_bytes(self) -> int:
        return self.dense_bytes + self.kv_bytes + self.expert_cache_bytes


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
