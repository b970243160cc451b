"""The shape of the KV cache, and of what other operations keep between tokens."""

from rigtune.engine.base.units import ceil_div, round_up
from rigtune.engine.model.layouts import TILE_ROWS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention, Convolve, DeltaRule, EmbedNgrams, Index, Operation

CHUNK_POSITIONS = 128
SPANS = 32  # chunk n belongs to span n % SPANS at every depth, so a span can stay on one node


def chunk_count(context: int) -> int:
    return ceil_div(context, CHUNK_POSITIONS)


def chunks_held(attention: Attention, context: int, batch: int) -> int:
    """A sliding window uses its chunks over again."""
    ring = round_up(chunk_count(attention.window + batch) + 1, SPANS)
    return min(chunk_count(context), ring) if attention.window else chunk_count(context)


def chunk_bytes(attention: Attention) -> int:
    """The size of one KV head's chunk: its F16 keys, then its values."""
    return 2 * CHUNK_POSITIONS * (attention.key_columns + round_up(attention.value_columns, TILE_ROWS))


def raw_key_bytes(index: Index, context: int) -> int:
    return 4 * context * round_up(index.key.columns, TILE_ROWS)


def state_bytes(operation: Operation, context: int) -> int:
    match operation:
        case Convolve():
            rows = (operation.filter.columns - 1) * operation.dilation
            return 4 * rows * round_up(operation.source.columns, TILE_ROWS)
        case DeltaRule():
            return 4 * operation.heads * operation.head_columns**2
        case EmbedNgrams():
            return 8 * context
        case Index():
            blocks = round_up(ceil_div(context, operation.block_positions), TILE_ROWS)
            return raw_key_bytes(operation, context) + 2 * blocks * operation.key.columns
    return 0


def kv_bytes(plan: Plan, context: int, batch: int) -> int:
    chunks = sum(chunks_held(a, context, batch) * a.kv_heads * chunk_bytes(a) for a in plan.attentions)
    return chunks + sum(state_bytes(operation, context) for operation in plan.operations)
