"""What both phases of attention share: storing a token, and an online softmax over the cache, a chunk at a time.

A chunk's keys are tiles whose rows are positions, and its values are tiles whose columns are positions, so both
products are the ordinary tile product. A bundle is the query heads of one KV head that pass over a chunk together.

A partial result is one query's progress: float32[padded_value_columns] for its weighted sum of values, then the largest
score so far and the sum of the weights. Both phases make one for each split, and merge those in the order of the
splits, so they give the same bits.
"""

import math

from numba import float32

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import bytes_at, call_at, floats_at, ints_at
from rigtune.engine.kernels.codegen.prefetch import will_read
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.heads import Head, copy_padded, normalise_and_rotate
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, inverse_rms, row_address, write_row
from rigtune.engine.kernels.steps.segments import SegmentView, token_at
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_SPLITS
from rigtune.engine.model.layouts import TILE_ROWS

SCORE_ROW_BYTES = FLOAT_BYTES * CHUNK_POSITIONS
NO_SCORE = -1e30
_TOKENS_AHEAD = 4
# After a partial result's values.
MAX = 0
SUM = 1


class KvView(Record):
    """One layer's cache, in the terms of its format."""

    first_entry: int  # of its part of a sequence's table, which is Address[chunks][kv_heads]
    is_quantised: bool  # then so are the queries, and values are expanded to floats before they are weighted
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
    products: Scratch  # float32[queries][padded_value_columns]
    value_tile: Scratch  # float32[CHUNK_POSITIONS][32]
    partial_bytes: int  # from one partial result to the next


@compiled
def first_chunk(args: AttentionArguments, position: int) -> int:
    """The first that a position sees."""
    return max(0, position + 1 - args.window) // CHUNK_POSITIONS if args.window else 0


@compiled
def first_chunk_of_split(args: AttentionArguments, position: int, split: int) -> int:
    first = first_chunk(args, position)
    return first + (split - first) % KV_SPLITS


@compiled
def _chunk_address(args: AttentionArguments, segment: SegmentView, chunk: int, kv_head: int) -> Address:
    return ints_at(segment.kv_chunks)[args.cache.first_entry + chunk * args.kv_heads + kv_head]


@compiled
def _fetch_a_later_token(worker: Worker, buffer: BufferView, token: int, column: int, columns: int) -> None:
    """One head is a short piece of each token's row, which the CPU does not take for a stream."""
    if token + _TOKENS_AHEAD < worker.end_token:
        will_read(float_address(worker, buffer, token + _TOKENS_AHEAD, column), FLOAT_BYTES * columns)


@compiled
def _gather_head(
    worker: Worker, args: AttentionArguments, first: BufferView, rest: BufferView, token: int, head: int, out: Address
) -> None:
    columns = args.head.columns - args.rest_columns
    start = head * columns % first.columns  # a shared head is everyone's
    _fetch_a_later_token(worker, first, token, start, columns)
    copy_padded(out, float_address(worker, first, token, start), columns, columns)
    rest_row = float_address(worker, rest, token, head * args.rest_columns)
    copy_padded(out + FLOAT_BYTES * columns, rest_row, args.rest_columns, args.head.padded_columns - columns)


@compiled
def store_position(worker: Worker, args: AttentionArguments, segment: SegmentView, position: int, kv_head: int) -> None:
    row = worker.private + args.row
    token = token_at(segment, position)
    chunk, place = divmod(position, CHUNK_POSITIONS)
    address = _chunk_address(args, segment, chunk, kv_head)

    _gather_head(worker, args, args.key, args.key_rest, token, kv_head, row)
    normalise_and_rotate(args.head, row, args.key_norm, position)
    call_at(args.cache.store_key, (address, place, row, args.head.columns, args.head.padded_columns))

    columns = args.value_columns
    padded_columns = args.padded_value_columns
    _fetch_a_later_token(worker, args.value, token, kv_head * columns, columns)
    copy_padded(row, float_address(worker, args.value, token, kv_head * columns), columns, padded_columns)
    if args.value_norm:
        vectors.scale(row, row, inverse_rms(row, columns, padded_columns, args.head.epsilon), padded_columns)
    call_at(args.cache.store_value, (address + args.cache.values_offset_bytes, place, row, padded_columns))


@compiled
def begin_queries(
    worker: Worker,
    args: AttentionArguments,
    segment: SegmentView,
    first_position: int,
    query_count: int,
    first_head: int,
) -> None:
    """Set up the queries of one bundle for a run of positions."""
    for index in range(query_count):
        position = first_position + index // args.bundle
        head = first_head + index % args.bundle
        query = worker.private + args.queries + FLOAT_BYTES * index * args.head.padded_columns
        _gather_head(worker, args, args.query, args.query_rest, token_at(segment, position), head, query)
        normalise_and_rotate(args.head, query, args.query_norm, position)
        vectors.scale(query, query, args.scale, args.head.padded_columns)
        if args.cache.is_quantised:
            vectors.quantise(query, query, args.head.padded_columns)
        ints_at(worker.private + args.query_list)[index] = query
        ints_at(worker.private + args.score_list)[index] = worker.private + args.scores + index * SCORE_ROW_BYTES


@compiled
def empty_partials(args: AttentionArguments, partials: Address, count: int) -> None:
    for index in range(count):
        partial = partials + index * args.partial_bytes
        vectors.fill(partial, 0.0, args.padded_value_columns)
        floats_at(partial)[args.padded_value_columns + MAX] = NO_SCORE
        floats_at(partial)[args.padded_value_columns + SUM] = 0


@compiled
def _raise_peak(partial: Address, columns: int, peak: float) -> None:
    running = floats_at(partial + FLOAT_BYTES * columns)
    if peak > running[MAX]:
        if running[SUM] > 0:
            rescale = vectors.exp(running[MAX] - peak)
            vectors.scale(partial, partial, rescale, columns)
            running[SUM] *= rescale
        running[MAX] = peak


@compiled
def merge_partial(args: AttentionArguments, total: Address, partial: Address) -> None:
    """An empty one changes nothing."""
    columns = args.padded_value_columns
    running = floats_at(total + FLOAT_BYTES * columns)
    added = floats_at(partial + FLOAT_BYTES * columns)
    _raise_peak(total, columns, added[MAX])
    weight = vectors.exp(added[MAX] - running[MAX])
    vectors.add_scaled(total, partial, weight, columns)
    running[SUM] += weight * added[SUM]


@compiled
def _blocks_seen(args: AttentionArguments, position: int, chunk: int) -> range:
    """The indexer's blocks that reach into a chunk, up to a position."""
    end = min((chunk + 1) * CHUNK_POSITIONS, position + 1)
    return range(chunk * CHUNK_POSITIONS // args.block_positions, (end - 1) // args.block_positions + 1)


@compiled
def _has_kept_block(worker: Worker, args: AttentionArguments, segment: SegmentView, position: int, chunk: int) -> bool:
    kept = bytes_at(row_address(worker, args.kept_blocks, token_at(segment, position)))
    count = 0
    for block in _blocks_seen(args, position, chunk):
        count += kept[block]
    return count > 0


@compiled
def _hide_dropped_blocks(
    worker: Worker, args: AttentionArguments, segment: SegmentView, position: int, chunk: int, scores: Address
) -> None:
    kept = bytes_at(row_address(worker, args.kept_blocks, token_at(segment, position)))
    for block in _blocks_seen(args, position, chunk):
        if not kept[block]:
            start = block * args.block_positions - chunk * CHUNK_POSITIONS
            for place in range(max(0, start), min(CHUNK_POSITIONS, start + args.block_positions)):
                floats_at(scores)[place] = -math.inf


@compiled
def absorb_chunk(
    worker: Worker,
    args: AttentionArguments,
    segment: SegmentView,
    first_position: int,
    query_count: int,
    kv_head: int,
    partials: Address,
    chunk: int,
) -> None:
    """Bring one chunk into the partial results of the queries that `begin_queries` set up."""
    is_sparse = args.block_positions > 0
    one_position = query_count == args.bundle
    if is_sparse and one_position and not _has_kept_block(worker, args, segment, first_position, chunk):
        return
    cache = args.cache
    columns = args.padded_value_columns
    keys = _chunk_address(args, segment, chunk, kv_head)
    values = keys + cache.values_offset_bytes
    # These three count positions from the chunk's start.
    first_visible_end = first_position + 1 - chunk * CHUNK_POSITIONS
    filled = min(CHUNK_POSITIONS, first_visible_end + (query_count - 1) // args.bundle)
    scored = (filled + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
    worker.read_bytes += scored // TILE_ROWS * cache.key_tile_bytes
    worker.read_bytes += columns // TILE_ROWS * cache.value_tile_bytes * filled // CHUNK_POSITIONS

    scores = worker.private + args.scores
    queries = worker.private + args.query_list
    for tile in range(scored // TILE_ROWS):
        tile_keys = keys + tile * cache.key_tile_bytes
        tile_scores = scores + FLOAT_BYTES * TILE_ROWS * tile
        call_at(cache.multiply_keys, (tile_keys, cache.key_columns, queries, query_count, tile_scores, SCORE_ROW_BYTES))

    for index in range(query_count):
        own_scores = scores + index * SCORE_ROW_BYTES
        visible_end = first_visible_end + index // args.bundle
        visible_start = visible_end - args.window if args.window else 0
        if visible_end < scored or visible_start > 0:
            vectors.show_only(own_scores, visible_start, visible_end, scored)
        if is_sparse:
            _hide_dropped_blocks(worker, args, segment, first_position + index // args.bundle, chunk, own_scores)
        partial = partials + index * args.partial_bytes
        running = floats_at(partial + FLOAT_BYTES * columns)
        _raise_peak(partial, columns, vectors.largest(own_scores, running[MAX], scored))
        running[SUM] += vectors.exponentiate(own_scores, running[MAX], scored)

    weights = worker.private + args.score_list
    products = worker.private + args.products
    product_bytes = FLOAT_BYTES * columns
    for tile in range(columns // TILE_ROWS):
        tile_values = values + tile * cache.value_tile_bytes
        if cache.is_quantised:
            call_at(cache.expand_values, (worker.private + args.value_tile, tile_values, filled))
            tile_values = worker.private + args.value_tile
        tile_products = products + FLOAT_BYTES * TILE_ROWS * tile
        call_at(cache.multiply_values, (tile_values, filled, weights, query_count, tile_products, product_bytes))
    for index in range(query_count):
        vectors.add_scaled(partials + index * args.partial_bytes, products + index * product_bytes, 1.0, columns)


@compiled
def write_result(worker: Worker, args: AttentionArguments, token: int, head: int, merged: Address) -> None:
    """`merged` is overwritten."""
    running = floats_at(merged + FLOAT_BYTES * args.padded_value_columns)
    total = running[SUM]
    if args.sinks:
        total += vectors.exp(floats_at(args.sinks)[head] - running[MAX])
    vectors.scale(merged, merged, float32(1 / total), args.padded_value_columns)
    columns = args.value_columns
    if columns == args.padded_value_columns:
        write_row(worker, args.out, token, head * columns, merged, columns)
    else:
        copy_padded(float_address(worker, args.out, token, head * columns), merged, columns, columns)
