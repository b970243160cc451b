"""A model's forward pass as a flat list of operations. It knows no kernel, thread or address."""

from collections.abc import Iterator
from dataclasses import dataclass

from rigtune.engine.tensor import Tensor


@dataclass(frozen=True)
class Buffer:
    """Activations. Operations that name equal buffers share their memory."""

    name: str
    columns: int
    rows_per_token: int = 1


@dataclass(frozen=True)
class Routing:
    """Which experts each token visits, and with what weights."""

    experts: int
    used: int


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Rope:
    radians_per_position: tuple[float, ...]  # one per rotated pair of a head's columns
    split_halves: bool  # a pair is columns (i, i + pairs) rather than (2i, 2i + 1)
    magnitude: float = 1.0
    divisors: Tensor | None = None  # Llama 3's factor for each frequency


@dataclass(frozen=True)
class Embed:
    """out = scale * table[token]"""

    table: Tensor
    out: Buffer
    scale: float = 1.0


@dataclass(frozen=True)
class Normalise:
    """out = weight * source / rms(source)"""

    source: Buffer
    weight: Tensor
    out: Buffer
    epsilon: float


@dataclass(frozen=True)
class Project:
    """out = scale * linear(source), or out += that, for each part. With routing, once per chosen expert."""

    name: str
    source: Buffer
    parts: tuple[tuple[Linear, Buffer], ...]
    scale: float = 1.0
    accumulate: bool = False
    routing: Routing | None = None


@dataclass(frozen=True)
class GatedProject:
    """out = silu(gate(source)) * up(source). With routing, once per chosen expert."""

    name: str
    source: Buffer
    gate: Linear
    up: Linear
    out: Buffer
    routing: Routing | None = None


@dataclass(frozen=True)
class Route:
    """Choose the experts with the largest logits, weighted by a softmax over those chosen."""

    logits: Buffer
    routing: Routing


@dataclass(frozen=True)
class Combine:
    """out += scale * the weighted sum of each token's rows of source"""

    source: Buffer
    routing: Routing
    out: Buffer
    scale: float = 1.0


@dataclass(frozen=True)
class Attention:
    """Causal grouped-query attention, with a KV cache of its own."""

    layer: int
    query: Buffer
    key: Buffer
    value: Buffer
    out: Buffer
    heads: int
    kv_heads: int
    rope: Rope
    scale: float
    query_norm: Tensor | None
    key_norm: Tensor | None
    epsilon: float

    @property
    def key_columns(self) -> int:
        return self.key.columns // self.kv_heads

    @property
    def value_columns(self) -> int:
        return self.value.columns // self.kv_heads


Operation = Embed | Normalise | Project | GatedProject | Route | Combine | Attention


@dataclass(frozen=True)
class Plan:
    operations: tuple[Operation, ...]
    logits: Buffer
    vectors: tuple[Tensor, ...]  # norm weights, biases and the like
    trained_context: int

    @property
    def attentions(self) -> list[Attention]:
        return [operation for operation in self.operations if isinstance(operation, Attention)]

    @property
    def tables(self) -> list[Tensor]:
        """Tensors that are only indexed, and so stay mapped from the file."""
        return [operation.table for operation in self.operations if isinstance(operation, Embed)]

    def products(self) -> Iterator[tuple[Project | GatedProject, Tensor]]:
        """Yield each matrix with the operation that multiplies by it."""
        for operation in self.operations:
            if isinstance(operation, Project):
                yield from ((operation, linear.weight) for linear, _ in operation.parts)
            elif isinstance(operation, GatedProject):
                yield from ((operation, operation.gate.weight), (operation, operation.up.weight))

    @property
    def active_bytes_per_token(self) -> int:
        """Bytes of the file that one token reads."""
        matrices = sum(
            matrix.size_bytes // matrix.experts * (operation.routing.used if operation.routing else 1)
            for operation, matrix in self.products()
        )
        return matrices + sum(t.row_bytes for t in self.tables) + sum(v.size_bytes for v in self.vectors)
