"""The operations that a forward pass is made of. They know no kernel, thread or address."""

from dataclasses import dataclass
from enum import IntEnum

from rigtune.engine.plan.tensor import Tensor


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
    """Which experts each token visits, and with what weights."""

    experts: int
    used: int


@dataclass(frozen=True)
class Rope:
    radians_per_position: tuple[float, ...]  # one per rotated pair of a head's columns
    split_halves: bool  # a pair is columns (i, i + pairs) rather than (2i, 2i + 1)
    magnitude: float = 1.0
    divisors: Tensor | None = None  # Llama 3's factor for each frequency


@dataclass(frozen=True)
class Embed:
    """out = scale * table[token], repeated to fill the row"""

    table: Tensor
    out: Buffer
    scale: float = 1.0


@dataclass(frozen=True)
class EmbedNgrams:
    """Each head hashes the latest tokens into its own rows of a table. The first heads hash two tokens, the next three.

    The hash is the XOR of each token times its multiplier. Tokens before a `boundary` token count as that token.
    """

    table: Tensor
    out: Buffer
    multipliers: tuple[int, ...]  # the newest token's first
    head_rows: tuple[range, ...]
    boundary: int
    scale: Tensor | None


@dataclass(frozen=True)
class Normalise:
    """out = scale * weight * source / rms(source), over each of `groups` runs of columns; or out += that.

    The sum is then multiplied by `out_scale`.
    """

    source: Buffer
    weight: Tensor  # for one group or for all
    out: Buffer
    epsilon: float
    groups: int = 1
    scale: float = 1.0
    accumulate: bool = False
    out_scale: Tensor | None = None


@dataclass(frozen=True)
class Multiply:
    """out = source * factors[first_factor:], or a copy. A wider source holds streams, and out is their mean."""

    source: Buffer
    factors: Buffer | None
    out: Buffer
    first_factor: int = 0


@dataclass(frozen=True)
class Scatter:
    """Each stream s of out gets scale * gates[s] * source, added or in its place."""

    source: Buffer
    gates: Buffer
    out: Buffer
    scale: float = 1.0
    accumulate: bool = True


@dataclass(frozen=True)
class Agreement:
    """out[s] = sigmoid of the signed root of (key . query / sqrt(columns)), for each stream s"""

    key: Buffer
    query: Buffer
    out: Buffer


@dataclass(frozen=True)
class Project:
    """out = activation(scale * linear(source)), or out += that, for each part.

    With routing, once per chosen expert. With `heads`, the matrix is a stack, of which each has its own columns.
    """

    name: str
    source: Buffer
    parts: tuple[tuple[Linear, Buffer], ...]
    scale: float = 1.0
    accumulate: bool = False
    routing: Routing | None = None
    heads: int = 1


@dataclass(frozen=True)
class GatedProject:
    """out = gate(source) * up(source), each with its activation. With routing, once per chosen expert."""

    name: str
    source: Buffer
    gate: Linear
    up: Linear
    out: Buffer
    routing: Routing | None = None


@dataclass(frozen=True)
class Route:
    """Choose the experts with the highest score plus bias, and weight them by their scores."""

    scores: Buffer
    routing: Routing
    softmax: bool = True  # the scores are still logits
    normalise: bool = True  # the chosen weights sum to 1
    bias: Tensor | None = None
    groups: int = 1  # of which only the best `groups_used` take part, by the sum of their two best experts
    groups_used: int = 1
    expert_scales: Tensor | None = None


@dataclass(frozen=True)
class Combine:
    """out = scale * the weighted sum of each token's rows of source, or out += that"""

    source: Buffer
    routing: Routing
    out: Buffer
    scale: float = 1.0
    accumulate: bool = True


@dataclass(frozen=True)
class Convolve:
    """out = silu(each column's causal filter over the tokens of source), or out += that"""

    source: Buffer
    filter: Tensor
    out: Buffer
    dilation: int = 1
    accumulate: bool = False


@dataclass(frozen=True)
class DeltaRule:
    """Gated delta net. Each value head keeps a matrix M, and with unit q and k, for each token:

    M *= exp(rate * softplus(alpha + bias));  M += beta * k (v - k M);  out = norm(q M / sqrt(columns)) * gate
    """

    source: Buffer  # every query head, then every key head, then every value head
    alpha: Buffer
    beta: Buffer
    gate: Buffer
    out: Buffer
    key_heads: int
    neighbours_share_keys: bool  # value head h uses key head h // (heads / key_heads), and not h % key_heads
    rate: Tensor
    bias: Tensor
    norm: Tensor
    epsilon: float

    @property
    def heads(self) -> int:
        return self.beta.columns

    @property
    def head_columns(self) -> int:
        return self.norm.columns


@dataclass(frozen=True)
class Index:
    """Choose the blocks of earlier positions that each token attends to, beside its own unfinished one.

    A block's key is the mean of its tokens' keys, and its score the sum over query heads of max(0, query . key).
    """

    query: Buffer
    key: Buffer
    query_norm: Tensor
    key_norm: Tensor
    rope: Rope
    block_positions: int
    blocks_kept: int
    epsilon: float


@dataclass(frozen=True)
class Attention:
    """Causal grouped-query attention over the KV cache of `layer`, to which it adds unless another has."""

    layer: int
    query: Buffer
    key: Buffer
    value: Buffer
    out: Buffer
    heads: int
    kv_heads: int
    rope: Rope
    scale: float
    epsilon: float
    query_norm: Tensor | None = None
    key_norm: Tensor | None = None
    value_norm: bool = False
    # More columns for each head, which are not rotated. `key` is then one head that all share.
    query_rest: Buffer | None = None
    key_rest: Buffer | None = None
    gate: Buffer | None = None  # multiplies the result
    sinks: Tensor | None = None  # for each head, the score of a position with no value
    window: int = 0  # positions that a token sees, with its own; 0 is all
    index: Index | None = None
    stores: bool = True

    @property
    def key_columns(self) -> int:
        return (self.query.columns + (self.query_rest.columns if self.query_rest else 0)) // self.heads

    @property
    def value_columns(self) -> int:
        return self.value.columns // self.kv_heads


Product = Project | GatedProject
Recurrence = Convolve | DeltaRule
Operation = (
    (Embed | EmbedNgrams | Normalise | Multiply | Scatter | Agreement)
    | (Product | Route | Combine)
    | (Recurrence | Index | Attention)
)
