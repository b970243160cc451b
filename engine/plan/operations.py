"""The operations that a forward pass is made of. They know no kernel, thread or address."""

from dataclasses import dataclass, field
from typing import TypeVar

from rigtune.engine.plan.operands import Buffer, Linear, Rope, Routing, Sparsity
from rigtune.engine.plan.tensor import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Operation:
    """It declares all that it touches, so that memory can be laid out, and a plan divided, without knowing its kind."""

    layer: int | None = field(default=None, kw_only=True)  # None before the first layer and after the last

    @property
    def reads(self) -> list[Buffer]:
        """A buffer that it adds to is among them."""
        return []

    @property
    def writes(self) -> list[Buffer]:
        raise NotImplementedError

    @property
    def linears(self) -> list[Linear]:
        return []

    @property
    def vectors(self) -> list[Tensor]:
        """Its small tensors: norm weights, biases, filters and the like."""
        return _present(*(linear.bias for linear in self.linears))


def _present(*things: T | None) -> list[T]:
    return [thing for thing in things if thing is not None]


def _added_to(out: Buffer, accumulate: bool) -> Buffer | None:
    return out if accumulate else None


@dataclass(frozen=True)
class Embed(Operation):
    """out = scale * table[token], repeated to fill the row"""

    table: Tensor
    out: Buffer
    scale: float = 1.0

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class EmbedNgrams(Operation):
    """Each head hashes the latest tokens into its own rows of a table. The first heads hash two tokens, the next three.

    The hash is the XOR of each token times its multiplier. Tokens before a `boundary` token count as that token.
    """

    table: Tensor
    out: Buffer
    multipliers: tuple[int, ...]  # the newest token's first
    head_rows: tuple[range, ...]
    boundary: int
    scale: Tensor | None

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]

    @property
    def vectors(self) -> list[Tensor]:
        return _present(self.scale)


@dataclass(frozen=True)
class Normalise(Operation):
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

    @property
    def reads(self) -> list[Buffer]:
        return _present(self.source, _added_to(self.out, self.accumulate))

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]

    @property
    def vectors(self) -> list[Tensor]:
        return _present(self.weight, self.out_scale)


@dataclass(frozen=True)
class Multiply(Operation):
    """out = source * factors[first_factor:], or a copy. A wider source holds streams, and out is their mean."""

    source: Buffer
    factors: Buffer | None
    out: Buffer
    first_factor: int = 0

    @property
    def reads(self) -> list[Buffer]:
        return _present(self.source, self.factors)

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class CopyColumns(Operation):
    """out[first_out:][:columns] = source[first_source:][:columns], all in whole sub-blocks. The rest of out stays."""

    source: Buffer
    out: Buffer
    columns: int
    first_source: int = 0
    first_out: int = 0

    @property
    def reads(self) -> list[Buffer]:
        return [self.source]

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


def hidden_states(columns: int) -> Buffer:
    """The last layer's result, as it passes between a model and its prediction layer, by way of the caller."""
    return Buffer("hidden states", columns)


@dataclass(frozen=True)
class TakeHidden(Operation):
    """out = the rows that came with the batch"""

    out: Buffer

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class GiveHidden(Operation):
    """out = source, for the caller to read after the batch"""

    source: Buffer
    out: Buffer
    of_every_token: bool = True  # and not only of those whose logits are wanted

    @property
    def reads(self) -> list[Buffer]:
        return [self.source]

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class Scatter(Operation):
    """Each stream s of out gets scale * gates[s] * source, added or in its place."""

    source: Buffer
    gates: Buffer
    out: Buffer
    scale: float = 1.0
    accumulate: bool = True

    @property
    def reads(self) -> list[Buffer]:
        return _present(self.source, self.gates, _added_to(self.out, self.accumulate))

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class Agreement(Operation):
    """out[s] = sigmoid of the signed root of (key . query / sqrt(columns)), for each stream s"""

    key: Buffer
    query: Buffer
    out: Buffer

    @property
    def reads(self) -> list[Buffer]:
        return [self.key, self.query]

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class Project(Operation):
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
    is_router: bool = False  # it has few rows, and no scale, sum, routing or heads

    @property
    def reads(self) -> list[Buffer]:
        added_to = self.writes if self.accumulate else []
        return _present(self.source, self.routing.choices if self.routing else None, *added_to)

    @property
    def writes(self) -> list[Buffer]:
        return [out for _, out in self.parts]

    @property
    def linears(self) -> list[Linear]:
        return [linear for linear, _ in self.parts]


@dataclass(frozen=True)
class GatedProject(Operation):
    """out = gate(source) * up(source), each with its activation. With routing, once per chosen expert."""

    name: str
    source: Buffer
    gate: Linear
    up: Linear
    out: Buffer
    routing: Routing | None = None

    @property
    def reads(self) -> list[Buffer]:
        return _present(self.source, self.routing.choices if self.routing else None)

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]

    @property
    def linears(self) -> list[Linear]:
        return [self.gate, self.up]


@dataclass(frozen=True)
class Route(Operation):
    """Choose the experts with the highest score plus bias, and weight them by their scores."""

    scores: Buffer
    routing: Routing
    softmax: bool = True  # the scores are still logits
    normalise: bool = True  # the chosen weights sum to 1
    bias: Tensor | None = None
    groups: int = 1  # of which only the best `groups_used` take part, by the sum of their two best experts
    groups_used: int = 1
    expert_scales: Tensor | None = None

    @property
    def reads(self) -> list[Buffer]:
        return [self.scores]

    @property
    def writes(self) -> list[Buffer]:
        return [self.routing.choices]

    @property
    def vectors(self) -> list[Tensor]:
        return _present(self.bias, self.expert_scales)


@dataclass(frozen=True)
class Combine(Operation):
    """out = scale * the weighted sum of each token's rows of source, or out += that"""

    source: Buffer
    routing: Routing
    out: Buffer
    scale: float = 1.0
    accumulate: bool = True

    @property
    def reads(self) -> list[Buffer]:
        return _present(self.source, self.routing.choices, _added_to(self.out, self.accumulate))

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]


@dataclass(frozen=True)
class Convolve(Operation):
    """out = silu(each column's causal filter over the tokens of source), or out += that"""

    source: Buffer
    filter: Tensor
    out: Buffer
    dilation: int = 1
    accumulate: bool = False

    @property
    def reads(self) -> list[Buffer]:
        return _present(self.source, _added_to(self.out, self.accumulate))

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]

    @property
    def vectors(self) -> list[Tensor]:
        return [self.filter]


@dataclass(frozen=True)
class DeltaRule(Operation):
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

    @property
    def reads(self) -> list[Buffer]:
        return [self.source, self.alpha, self.beta, self.gate]

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]

    @property
    def vectors(self) -> list[Tensor]:
        return [self.rate, self.bias, self.norm]


@dataclass(frozen=True)
class Index(Operation):
    """Choose the blocks that each token attends to.

    A block's key is the mean of its tokens' keys, and its score the sum over query heads of max(0, query . key).
    """

    query: Buffer
    key: Buffer
    query_norm: Tensor
    key_norm: Tensor
    rope: Rope
    sparsity: Sparsity
    epsilon: float

    @property
    def reads(self) -> list[Buffer]:
        return [self.query, self.key]

    @property
    def writes(self) -> list[Buffer]:
        return [self.sparsity.choices]

    @property
    def vectors(self) -> list[Tensor]:
        return _present(self.query_norm, self.key_norm, self.rope.divisors)


@dataclass(frozen=True)
class Attention(Operation):
    """Causal grouped-query attention. It adds its keys and values to its layer's KV cache, or reads an earlier one."""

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
    sparsity: Sparsity | None = None
    borrows_cache_of: int | None = None  # a layer. `key` and `value` then give only the shapes

    @property
    def stores(self) -> bool:
        return self.borrows_cache_of is None

    @property
    def cache_layer(self) -> int | None:
        return self.layer if self.stores else self.borrows_cache_of

    @property
    def key_columns(self) -> int:
        return (self.query.columns + (self.query_rest.columns if self.query_rest else 0)) // self.heads

    @property
    def value_columns(self) -> int:
        return self.value.columns // self.kv_heads

    @property
    def reads(self) -> list[Buffer]:
        stored = [self.key, self.key_rest, self.value] if self.stores else []
        choices = self.sparsity.choices if self.sparsity else None
        return _present(self.query, self.query_rest, self.gate, choices, *stored)

    @property
    def writes(self) -> list[Buffer]:
        return [self.out]

    @property
    def vectors(self) -> list[Tensor]:
        return _present(self.query_norm, self.key_norm, self.sinks, self.rope.divisors)


Product = Project | GatedProject
Recurrence = Convolve | DeltaRule
