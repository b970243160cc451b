"""What both phases of attention share: storing a token, and a running softmax over the cache, a chunk at a time.

A chunk's keys are tiles whose rows are positions, and its values are tiles whose columns are positions, so both
products are the ordinary tile product. A bundle is the query heads of one KV head that pass over a chunk together.

A partial result is one query's progress: float32[padded_value_columns] for its weighted sum of values, then the largest
score so far and the sum of the weights.
"""

import math

from numba import float32

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import bytes_at, call_at, floats_at, ints_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.heads import Head, copy_padded, normalise_and_rotate
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, inverse_rms, row_address
from rigtune.engine.kernels.steps.segments import SegmentView, token_at
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS
from rigtune.engine.model.layouts import TILE_ROWS

SCORE_ROW_BYTES = FLOAT_BYTES * CHUNK_POSITIONS
NO_SCORE = -1e30
# After a partial result's values.
PEAK = 0
TOTAL = 1


class KvView(Record):
    """One layer's cache, in the terms of its format."""

    first_entry: int  # of its part of a sequence's table, which is Address[chunks][kv_heads]
    key_tile_bytes: int  # 32 positions
    values_offset_bytes: int  # within a chunk
    value_tile_bytes: int  # 32 of a value's columns
    # The format's kernels.
    multiply: Address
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
    products: Scratch  # float32[queries][padded_value_columns]
    partial_bytes: int  # from one partial result to the next


@compiled
def first_chunk(step: AttentionArguments, position: int) -> int:
    """The first that a position sees."""
    return max(0, position + 1 - step.window) // CHUNK_POSITIONS if step.window else 0


@compiled
def _chunk_address(step: AttentionArguments, segment: SegmentView, chunk: int, kv_head: int) -> Address:
    return ints_at(segment.kv_chunks)[step.cache.first_entry + chunk * step.kv_heads + kv_head]


@compiled
def _gather_head(
    worker: Worker, step: AttentionArguments, first: BufferView, rest: BufferView, token: int, head: int, out: Address
) -> None:
    columns = step.head.columns - step.rest_columns
    start = head * columns % first.columns  # a shared head is everyone's
    copy_padded(out, float_address(worker, first, token, start), columns, columns)
    rest_row = float_address(worker, rest, token, head * step.rest_columns)
    copy_padded(out + FLOAT_BYTES * columns, rest_row, step.rest_columns, step.head.padded_columns - columns)


@compiled
def store_position(worker: Worker, step: AttentionArguments, segment: SegmentView, position: int, kv_head: int) -> None:
    row = worker.private + step.row
    token = token_at(segment, position)
    chunk, place = divmod(position, CHUNK_POSITIONS)
    address = _chunk_address(step, segment, chunk, kv_head)

    _gather_head(worker, step, step.key, step.key_rest, token, kv_head, row)
    normalise_and_rotate(step.head, row, step.key_norm, position)
    call_at(step.cache.store_key, (address, place, row, step.head.columns, step.head.padded_columns))

    columns = step.value_columns
    padded_columns = step.padded_value_columns
    copy_padded(row, float_address(worker, step.value, token, kv_head * columns), columns, padded_columns)
    if step.value_norm:
        vectors.scale(row, row, inverse_rms(row, columns, padded_columns, step.head.epsilon), padded_columns)
    call_at(step.cache.store_value, (address + step.cache.values_offset_bytes, place, row, padded_columns))


@compiled
def begin_queries(
    worker: Worker,
    step: AttentionArguments,
    segment: SegmentView,
    first_position: int,
    query_count: int,
    first_head: int,
    partials: Address,
) -> None:
    """Set up the queries of one bundle for a run of positions, each with an empty partial result."""
    for index in range(query_count):
        position = first_position + index // step.bundle
        head = first_head + index % step.bundle
        query = worker.private + step.queries + FLOAT_BYTES * index * step.head.padded_columns
        _gather_head(worker, step, step.query, step.query_rest, token_at(segment, position), head, query)
        normalise_and_rotate(step.head, query, step.query_norm, position)
        vectors.scale(query, query, step.scale, step.head.padded_columns)
        ints_at(worker.private + step.query_list)[index] = query
        ints_at(worker.private + step.score_list)[index] = worker.private + step.scores + index * SCORE_ROW_BYTES
        partial = partials + index * step.partial_bytes
        vectors.fill(partial, 0.0, step.partial_bytes // FLOAT_BYTES)
        floats_at(partial)[step.padded_value_columns + PEAK] = NO_SCORE


@compiled
def _hide_dropped_blocks(
    worker: Worker, step: AttentionArguments, segment: SegmentView, position: int, chunk: int, scores: Address
) -> bool:
    """Hide the blocks that the indexer left out, if `scores` is given. Returns whether the chunk has any other."""
    kept = bytes_at(row_address(worker, step.kept_blocks, token_at(segment, position)))
    size = step.block_positions
    start = chunk * CHUNK_POSITIONS
    end = min(start + CHUNK_POSITIONS, position + 1)
    any_kept = False
    for block in range(start // size, (end + size - 1) // size):
        if kept[block]:
            any_kept = True
        elif scores:
            for hidden in range(max(start, block * size), min(end, (block + 1) * size)):
                floats_at(scores)[hidden - start] = -math.inf
    return any_kept


@compiled
def absorb_chunk(
    worker: Worker,
    step: AttentionArguments,
    segment: SegmentView,
    first_position: int,
    query_count: int,
    kv_head: int,
    partials: Address,
    chunk: int,
) -> None:
    """Bring one chunk into the partial results of the queries that `begin_queries` set up."""
    is_sparse = step.block_positions > 0
    one_position = query_count == step.bundle
    if is_sparse and one_position and not _hide_dropped_blocks(worker, step, segment, first_position, chunk, 0):
        return
    cache = step.cache
    columns = step.padded_value_columns
    keys = _chunk_address(step, segment, chunk, kv_head)
    values = keys + cache.values_offset_bytes
    # These three count positions from the chunk's start.
    first_sees = first_position + 1 - chunk * CHUNK_POSITIONS
    filled = min(CHUNK_POSITIONS, first_sees + (query_count - 1) // step.bundle)
    scored = (filled + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
    worker.read_bytes += scored // TILE_ROWS * cache.key_tile_bytes
    worker.read_bytes += columns // TILE_ROWS * cache.value_tile_bytes * filled // CHUNK_POSITIONS

    scores = worker.private + step.scores
    queries = worker.private + step.query_list
    for tile in range(scored // TILE_ROWS):
        tile_keys = keys + tile * cache.key_tile_bytes
        tile_scores = scores + FLOAT_BYTES * TILE_ROWS * tile
        call_at(cache.multiply, (tile_keys, step.head.columns, queries, query_count, tile_scores, SCORE_ROW_BYTES))

    for index in range(query_count):
        own_scores = scores + index * SCORE_ROW_BYTES
        sees = first_sees + index // step.bundle
        since = sees - step.window if step.window else 0
        if sees < scored or since > 0:
            vectors.show_only(own_scores, since, sees, scored)
        if is_sparse:
            _hide_dropped_blocks(worker, step, segment, first_position + index // step.bundle, chunk, own_scores)
        partial = partials + index * step.partial_bytes
        running = floats_at(partial + FLOAT_BYTES * columns)
        peak = vectors.largest(own_scores, running[PEAK], scored)
        if peak > running[PEAK]:
            shrink = vectors.exp(running[PEAK] - peak)
            vectors.scale(partial, partial, shrink, columns)
            running[PEAK] = peak
            running[TOTAL] *= shrink
        running[TOTAL] += vectors.exponentiate(own_scores, peak, scored)

    weights = worker.private + step.score_list
    products = worker.private + step.products
    product_bytes = FLOAT_BYTES * columns
    for tile in range(columns // TILE_ROWS):
        tile_values = values + tile * cache.value_tile_bytes
        tile_products = products + FLOAT_BYTES * TILE_ROWS * tile
        call_at(cache.multiply, (tile_values, filled, weights, query_count, tile_products, product_bytes))
    for index in range(query_count):
        vectors.add_scaled(partials + index * step.partial_bytes, products + index * product_bytes, 1.0, columns)


@compiled
def write_result(
    worker: Worker, step: AttentionArguments, token: int, head: int, weighted_sum: Address, peak: float, total: float
) -> None:
    if step.sinks:
        total += vectors.exp(floats_at(step.sinks)[head] - peak)
    out = floats_at(float_address(worker, step.out, token, head * step.value_columns))
    factor = float32(1 / total)
    for column in range(step.value_columns):
        out[column] = floats_at(weighted_sum)[column] * factor
