"""What the steps of both phases are told of one layer's attention."""

from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.steps.attention.heads import Head
from rigtune.engine.kernels.steps.buffers import BufferView
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS

SCORE_ROW_BYTES = FLOAT_BYTES * CHUNK_POSITIONS


class KvView(Record):
    """One layer's cache, in the terms of its format."""

    first_entry: int  # of its part of a sequence's table, which is Address[chunks][kv_heads]
    is_quantised: bool  # then so are the queries, and values are expanded to floats before they are weighted
    has_steps: bool  # then queries and weights become 16-bit codes too
    key_columns: int
    key_tile_bytes: int  # 32 positions
    values_offset_bytes: int  # within a chunk
    value_tile_bytes: int  # 32 of a value's columns
    # The format's kernels.
    multiply_keys: Address
    multiply_values: Address
    expand_values: Address
    store_key: Address
    store_value: Address


class AttentionArguments(Record):
    query: BufferView  # [tokens][heads * (head.columns - rest_columns)]
    key: BufferView  # the same for kv_heads, or for one head that all share
    value: BufferView  # [tokens][kv_heads * value_columns]
    out: BufferView  # [tokens][heads * value_columns]
    query_rest: BufferView  # [tokens][heads * rest_columns]: the columns that follow each head's first ones
    key_rest: BufferView  # [tokens][kv_heads * rest_columns]
    rest_columns: int  # often 0

    head: Head
    heads: int
    kv_heads: int
    bundle: int  # query heads
    value_columns: int
    padded_value_columns: int
    query_norm: Address  # float32[head.padded_columns], or none
    key_norm: Address  # the same
    value_norm: bool
    scale: float
    sinks: Address  # float32[heads], or none
    window: int  # in positions. 0 sees them all
    block_positions: int  # of the indexer's blocks. 0 without one
    kept_blocks: BufferView  # [tokens] of uint8[blocks], from the indexer
    cache: KvView
    stores: bool  # false where the cache is another layer's

    # For the queries in hand: one for each position of a task and each head of a bundle.
    row: Scratch  # float32[the padded columns of a key or a value]
    queries: Scratch  # float32[queries][head.padded_columns]
    query_list: Scratch  # Address[queries]
    scores: Scratch  # float32[queries][CHUNK_POSITIONS]
    score_list: Scratch  # Address[queries]
    doublings: Scratch  # float32[queries]: how often their weights are doubled to become codes
    chunk_partials: Scratch  # a partial result for each query, over the chunk in hand
    value_tile: Scratch  # float32[CHUNK_POSITIONS][32]
    partial_bytes: int  # from one partial result to the next
