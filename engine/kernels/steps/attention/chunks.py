"""What both phases of attention share: some queries' partial results over one split of the cache, a chunk at a time.

A chunk's keys are tiles whose rows are positions, and its values are tiles whose columns are positions, so both
products are tile products. A bundle is the query heads of one KV head that pass over a chunk together.
"""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import call_at, floats_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention import i16_codes, softmax
from rigtune.engine.kernels.steps.attention.arguments import SCORE_ROW_BYTES, AttentionArguments
from rigtune.engine.kernels.steps.attention.partials import EXPONENT, SUM, empty_partials, merge_partials
from rigtune.engine.kernels.steps.attention.sparsity import has_kept_block, hide_dropped_blocks
from rigtune.engine.kernels.steps.attention.tokens import chunk_address
from rigtune.engine.kernels.steps.segments import SegmentView
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_SPLITS, VALUE_STEPS_BYTES
from rigtune.engine.model.layouts import TILE_ROWS


@compiled
def _first_chunk(args: AttentionArguments, position: int) -> int:
    """The first that a position sees."""
    return max(0, position + 1 - args.window) // CHUNK_POSITIONS if args.window else 0


@compiled
def first_chunk_of_split(args: AttentionArguments, position: int, split: int) -> int:
    first = _first_chunk(args, position)
    return first + (split - first) % KV_SPLITS


@compiled
def attend_split(
    worker: Worker,
    args: AttentionArguments,
    segment: SegmentView,
    first_position: int,
    query_count: int,
    kv_head: int,
    split: int,
    partials: Address,
) -> None:
    """Write a partial result for each of the queries that `begin_queries` set up."""
    last_position = first_position + (query_count - 1) // args.bundle
    may_skip = args.block_positions > 0 and first_position == last_position
    first_chunk = first_chunk_of_split(args, first_position, split)
    is_empty = True
    for chunk in range(first_chunk, last_position // CHUNK_POSITIONS + 1, KV_SPLITS):
        if may_skip and not has_kept_block(worker, args, segment, first_position, chunk):
            continue
        address = chunk_address(args, segment, chunk, kv_head)
        filled = min(CHUNK_POSITIONS, last_position + 1 - chunk * CHUNK_POSITIONS)
        results = partials if is_empty else worker.private + args.chunk_partials
        _score(worker, args, address, query_count, filled)
        _hide_unseen(worker, args, segment, first_position, query_count, chunk)
        _weigh(worker, args, address, query_count, results)
        _sum_values(worker, args, address, query_count, filled, results)
        if not is_empty:
            merge_partials(args, partials, results, query_count)
        is_empty = False
    if is_empty:
        empty_partials(args, partials, query_count)


@compiled
def _score(worker: Worker, args: AttentionArguments, chunk: Address, query_count: int, positions: int) -> None:
    cache = args.cache
    scores = worker.private + args.scores
    queries = worker.private + args.query_list
    tiles = (positions + TILE_ROWS - 1) // TILE_ROWS
    worker.read_bytes += tiles * cache.key_tile_bytes
    for tile in range(tiles):
        keys = chunk + tile * cache.key_tile_bytes
        tile_scores = scores + FLOAT_BYTES * TILE_ROWS * tile
        call_at(cache.multiply_keys, (keys, cache.key_columns, queries, query_count, tile_scores, SCORE_ROW_BYTES))


@compiled
def _hide_unseen(
    worker: Worker, args: AttentionArguments, segment: SegmentView, first_position: int, query_count: int, chunk: int
) -> None:
    scores = worker.private + args.scores
    for position in range(first_position, first_position + query_count // args.bundle):
        # These two count from the chunk's start.
        visible_end = position + 1 - chunk * CHUNK_POSITIONS
        visible_start = visible_end - args.window if args.window else 0
        for _ in range(args.bundle):
            if visible_end < CHUNK_POSITIONS or visible_start > 0:
                vectors.show_only(scores, visible_start, visible_end, CHUNK_POSITIONS)
            if args.block_positions:
                hide_dropped_blocks(worker, args, segment, position, chunk, scores)
            scores += SCORE_ROW_BYTES


@compiled
def _weigh(worker: Worker, args: AttentionArguments, chunk: Address, query_count: int, results: Address) -> None:
    """Turn scores into weights. Each stage is a loop of its own, so that the CPU works on several queries at once."""
    scores = worker.private + args.scores
    tails = results + FLOAT_BYTES * args.padded_value_columns
    stride_bytes = args.partial_bytes
    for index in range(query_count):
        floats_at(tails + index * stride_bytes)[EXPONENT] = softmax.whole_peak(scores + index * SCORE_ROW_BYTES)
    for index in range(query_count):
        tail = floats_at(tails + index * stride_bytes)
        tail[SUM] = softmax.exponentiate(scores + index * SCORE_ROW_BYTES, tail[EXPONENT])
    if not args.cache.has_steps:
        return

    value_steps = chunk + args.cache.values_offset_bytes - VALUE_STEPS_BYTES
    doublings = floats_at(worker.private + args.doublings)
    for index in range(query_count):
        doublings[index] = i16_codes.take_in_steps(scores + index * SCORE_ROW_BYTES, value_steps)
    for index in range(query_count):
        tail = floats_at(tails + index * stride_bytes)
        factor = softmax.two_to_the(doublings[index])
        i16_codes.encode_weights(scores + index * SCORE_ROW_BYTES, factor)
        tail[EXPONENT] -= doublings[index]
        tail[SUM] *= factor


@compiled
def _sum_values(
    worker: Worker, args: AttentionArguments, chunk: Address, query_count: int, positions: int, results: Address
) -> None:
    cache = args.cache
    weights = worker.private + args.score_list
    tiles = args.padded_value_columns // TILE_ROWS
    worker.read_bytes += tiles * cache.value_tile_bytes * positions // CHUNK_POSITIONS
    if cache.has_steps:
        worker.read_bytes += VALUE_STEPS_BYTES
    for tile in range(tiles):
        values = chunk + cache.values_offset_bytes + tile * cache.value_tile_bytes
        if cache.is_quantised:
            call_at(cache.expand_values, (worker.private + args.value_tile, values, positions))
            values = worker.private + args.value_tile
        sums = results + FLOAT_BYTES * TILE_ROWS * tile
        call_at(cache.multiply_values, (values, positions, weights, query_count, sums, args.partial_bytes))
