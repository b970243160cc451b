"""The shape of the KV cache, and of what other operations keep between tokens."""

from dataclasses import dataclass

from rigtune.engine.base.units import ceil_div, round_up
from rigtune.engine.model.layouts import LAYOUTS, TILE_ROWS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention, Convolve, DeltaRule, EmbedNgrams, Index, Operation

CHUNK_POSITIONS = 128
KV_SPLITS = 32  # chunk n belongs to split n % KV_SPLITS at every depth, so a split can stay on one node


@dataclass(frozen=True)
class KvFormat:
    """How one KV head's chunk lies: tiles whose rows are positions' keys, then tiles whose columns are their values."""

    weight_type: str

    def key_tile_bytes(self, attention: Attention) -> int:
        return LAYOUTS[self.weight_type].tile_bytes(attention.key_columns)

    def values_offset_bytes(self, attention: Attention) -> int:
        return CHUNK_POSITIONS // TILE_ROWS * self.key_tile_bytes(attention)

    @property
    def value_tile_bytes(self) -> int:
        return LAYOUTS[self.weight_type].tile_bytes(CHUNK_POSITIONS)

    def chunk_bytes(self, attention: Attention) -> int:
        value_tiles = ceil_div(attention.value_columns, TILE_ROWS)
        return self.values_offset_bytes(attention) + value_tiles * self.value_tile_bytes


F16 = KvFormat("F16")


def chunk_count(context: int) -> int:
    return ceil_div(context, CHUNK_POSITIONS)


def chunks_held(attention: Attention, context: int, batch: int) -> int:
    """A sliding window uses its chunks over again, in a ring of whole rounds of the splits."""
    if not attention.window:
        return chunk_count(context)
    ring = round_up(chunk_count(attention.window + batch) + 1, KV_SPLITS)
    return min(chunk_count(context), ring)


def raw_key_bytes(index: Index, context: int) -> int:
    return 4 * context * round_up(index.key.columns, TILE_ROWS)


def state_bytes(operation: Operation, context: int) -> int:
    """The kernel of each says what its state holds."""
    match operation:
        case Convolve():
            rows = (operation.filter.columns - 1) * operation.dilation
            return 4 * rows * round_up(operation.source.columns, TILE_ROWS)
        case DeltaRule():
            return 4 * operation.heads * operation.head_columns**2
        case EmbedNgrams():
            return 8 * context
        case Index():
            blocks = round_up(ceil_div(context, operation.sparsity.block_positions), TILE_ROWS)
            return raw_key_bytes(operation, context) + 2 * blocks * operation.key.columns
    return 0


def kv_bytes(plan: Plan, context: int, batch: int, kv_format: KvFormat = F16) -> int:
    """All that one sequence keeps."""
    total = sum(state_bytes(operation, context) for operation in plan.operations)
    for attention in plan.attentions:
        total += chunks_held(attention, context, batch) * attention.kv_heads * kv_format.chunk_bytes(attention)
    return total
