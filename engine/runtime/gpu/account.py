"""The one account of a GPU's memory. Loading allocates what it says, and `predict` and the tuner ask it beforehand."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import TypeVar

from rigtune.engine.base.units import format_bytes, round_up
from rigtune.engine.expert_cache.banks import Mixture
from rigtune.engine.model.kv_layout import KvFormat, chunk_count, state_bytes
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Rope
from rigtune.engine.plan.operations import Attention, Convolve, Operation
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.gpu.work import ALIGNMENT_BYTES, padded
from rigtune.engine.runtime.memory.blocks import BlockKind, PoolSize
from rigtune.engine.runtime.memory.pool_size import caching_attentions, kind_of

PAGE_BYTES = 2 * 2**20  # the driver rounds each allocation up to it
STREAM_BUFFERS = 2  # one is filled while the other is read
_MOST_PIECE_BYTES = 256 * 2**20  # lasts about as long on the link as a layer's attention does on the GPU
_LEAST_MARGIN_BYTES = 128 * 2**20
_MARGIN_SHARE = 0.03
_PLACE_BYTES = 32
Key = TypeVar("Key")


@dataclass(frozen=True)
class Account:
    """Each part is one allocation."""

    weight_bytes: int
    kv_bytes: int  # with recurrent states
    work_bytes: int  # activations, and the tables of a batch
    cache_bytes: int  # of the expert cache
    stream_bytes: int  # for experts on their way through

    @property
    def total_bytes(self) -> int:
        return sum(round_up(part, PAGE_BYTES) for part in astuple(self))

    def describe(self) -> str:
        labels = ("weights", "KV cache", "activations", "cached experts", "streamed experts")
        parts = zip(astuple(self), labels, strict=True)
        return ", ".join(f"{format_bytes(size)} of {label}" for size, label in parts if size)


def usable_bytes(free_bytes: int) -> int:
    """A margin is left for the kernels' code, their graphs, and a desktop."""
    return free_bytes - max(_LEAST_MARGIN_BYTES, int(_MARGIN_SHARE * free_bytes))


class Shelf(dict[Key, int]):
    """Offsets of things that lie one after another."""

    def __init__(self, sizes_bytes: Mapping[Key, int]) -> None:
        self.size_bytes = 0
        for key, size_bytes in sizes_bytes.items():
            self[key] = self.size_bytes
            self.size_bytes += round_up(size_bytes, ALIGNMENT_BYTES)


def weight_shelf(parts: Iterable[Plan], context: int, holds_experts: bool) -> Shelf[Tensor | Rope]:
    """Matrices as tiles, vectors as padded floats, and the tables of rotations."""
    sizes: dict[Tensor | Rope, int] = {}
    for part in parts:
        for product, matrix in part.products():
            if holds_experts or not product.routing:
                sizes[matrix] = repacked_bytes(matrix)
        for op in part.operations:
            sizes.update({vector: _vector_bytes(vector, op) for vector in op.vectors})
            if isinstance(op, Attention):
                sizes[op.rope] = 4 * context * 2 * len(op.rope.radians_per_position)
    return Shelf(sizes)


def _vector_bytes(vector: Tensor, op: Operation) -> int:
    if isinstance(op, Convolve):  # held transposed
        return 4 * vector.columns * padded(vector.rows)
    if vector.picks:  # part of a merged bias is a column
        return 4 * vector.experts * padded(vector.rows)
    return 4 * vector.experts * vector.rows * padded(vector.columns)


class SequenceMemory:
    """The blocks of each kind, then the slots of states."""

    def __init__(self, part: Plan, pool: PoolSize, kv_format: KvFormat) -> None:
        attentions = caching_attentions(part.operations)
        self.blocks = {
            kind: Shelf(
                {
                    op.layer: op.kv_heads * kv_format.gpu_chunk_bytes(op)
                    for op in attentions
                    if kind_of(op, pool) is kind
                }
            )
            for kind in BlockKind
        }
        sizes = {op: state_bytes(op, pool.context) for op in part.operations}
        self.slot = Shelf({op: size_bytes for op, size_bytes in sizes.items() if size_bytes})
        self.starts: Shelf[BlockKind | None] = Shelf(
            {kind: pool.blocks_of(kind) * self.blocks[kind].size_bytes for kind in BlockKind}
            | {None: pool.slots * self.slot.size_bytes}
        )


def table_shelf(pool: PoolSize, mixtures: list[Mixture], most_tokens: int) -> Shelf[str]:
    """What changes from batch to batch. Places come last, so that a short batch uploads less."""
    return Shelf(
        {
            "blocks": 4 * len(BlockKind) * pool.sequences * chunk_count(pool.context),
            "slots": 4 * sum(mixture.routing.experts for mixture in mixtures),
            "places": _PLACE_BYTES * most_tokens,
        }
    )


def experts_per_piece(mixture: Mixture) -> int:
    """Of a layer that is streamed."""
    return max(1, min(mixture.routing.experts, _MOST_PIECE_BYTES // mixture.slot_bytes))


def stream_bytes(streamed: list[Mixture]) -> int:
    return STREAM_BUFFERS * max((experts_per_piece(mixture) * mixture.slot_bytes for mixture in streamed), default=0)
