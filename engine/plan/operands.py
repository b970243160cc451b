"""What operations are described with: buffers of activations, matrices, and the forms of routing and rotation."""

from dataclasses import dataclass
from enum import IntEnum

from rigtune.engine.plan.tensor import Tensor

CHOICE_WORDS = 4  # of 32 bits: an expert in two, its weight, and padding


@dataclass(frozen=True)
class Buffer:
    """Activations. Operations that name equal buffers share their memory."""

    name: str
    columns: int
    rows_per_token: int = 1


class Activation(IntEnum):
    NONE = 0
    SILU = 1
    GELU = 2  # by its tanh approximation
    SIGMOID = 3
    SOFT_CAP = 4  # limit * tanh(x / limit)
    CAPPED_SWISH = 5  # y * sigmoid(1.702 y), where y = min(x, limit)
    CLAMPED_PLUS_ONE = 6  # x held within the limit, plus 1


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None = None
    activation: Activation = Activation.NONE
    limit: float = 0.0


@dataclass(frozen=True)
class Routing:
    """Each token visits `used` of the experts."""

    experts: int
    used: int

    @property
    def choices(self) -> Buffer:
        """Which they are, and with what weights."""
        return Buffer("choices", CHOICE_WORDS * self.used)


@dataclass(frozen=True)
class Sparsity:
    """Each token attends to so many blocks of earlier positions, beside its own unfinished one."""

    block_positions: int
    blocks_kept: int

    @property
    def choices(self) -> Buffer:
        """Which they are."""
        return Buffer("kept blocks", self.blocks_kept)


@dataclass(frozen=True)
class Rope:
    radians_per_position: tuple[float, ...]  # one per rotated pair of a head's columns
    split_halves: bool  # a pair is columns (i, i + pairs) rather than (2i, 2i + 1)
    magnitude: float = 1.0
    divisors: Tensor | None = None  # Llama 3's factor for each frequency
