"""The shape of the KV cache."""

from rigtune.engine.model.layouts import TILE_ROWS
from rigtune.engine.plan import Attention
from rigtune.engine.units import ceil_div, round_up

CHUNK_POSITIONS = 128
SPANS = 32  # chunk n belongs to span n % SPANS at every depth, so a span can stay on one node


def chunk_count(context: int) -> int:
    return ceil_div(context, CHUNK_POSITIONS)


def chunk_bytes(attention: Attention) -> int:
    """The size of one KV head's chunk: its F16 keys, then its values."""
    return 2 * CHUNK_POSITIONS * (attention.key_columns + round_up(attention.value_columns, TILE_ROWS))


def kv_bytes(attentions: list[Attention], context: int) -> int:
    return chunk_count(context) * sum(attention.kv_heads * chunk_bytes(attention) for attention in attentions)
