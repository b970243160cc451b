"""Sparse attention's indexer: a key for each block of positions, and each token's choice among the blocks."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import bytes_at, call_at, ints_at, words_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.heads import Head, copy_padded, normalise_and_rotate
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, row_address
from rigtune.engine.kernels.steps.segments import SegmentView, locate_token, segment_at, token_at
from rigtune.engine.kernels.threads.tasks import first_task, my_share, next_task
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.layouts import TILE_ROWS

_PRODUCT_BYTES = FLOAT_BYTES * TILE_ROWS


class IndexArguments(Record):
    query: BufferView  # [tokens][heads * head.columns]
    key: BufferView  # [tokens][head.columns]
    kept_blocks: BufferView  # [tokens] of uint8[blocks]
    head: Head
    heads: int
    block_positions: int
    blocks_kept: int
    query_norm: Address  # float32[head.padded_columns]
    key_norm: Address  # the same
    # Within a sequence's state.
    raw_keys_offset_bytes: int  # of float32[context][head.padded_columns]
    block_keys_offset_bytes: int  # of F16 tiles whose rows are blocks
    # The kernels for those tiles.
    multiply: Address
    store_key: Address

    queries: Scratch  # float32[heads][head.padded_columns]
    query_list: Scratch  # Address[heads]
    products: Scratch  # float32[heads][32]
    scores: Scratch  # float32[padded blocks]


@compiled
def _store_block(worker: Worker, args: IndexArguments, segment: SegmentView, block: int) -> None:
    size = args.block_positions
    columns = args.head.padded_columns
    mean = worker.private + args.queries
    vectors.fill(mean, 0.0, columns)
    for position in range(block * size, min((block + 1) * size, segment.end_position)):
        raw_key = segment.state + args.raw_keys_offset_bytes + FLOAT_BYTES * position * columns
        if position >= segment.first_position:
            vectors.copy(raw_key, row_address(worker, args.key, token_at(segment, position)), columns)
        vectors.add_scaled(mean, raw_key, 1 / size, columns)
    normalise_and_rotate(args.head, mean, args.key_norm, block * size)
    call_at(args.store_key, (segment.state + args.block_keys_offset_bytes, block, mean, args.head.columns, columns))


def store_blocks(worker: Worker, args: IndexArguments) -> None:
    size = args.block_positions
    for index in range(worker.segment_count):
        segment = segment_at(worker, index)
        first, end = my_share(worker, segment.first_position // size, (segment.end_position - 1) // size + 1)
        for block in range(first, end):
            _store_block(worker, args, segment, block)


@compiled
def _score_blocks(worker: Worker, args: IndexArguments, segment: SegmentView, position: int, blocks: int) -> None:
    head = args.head
    queries = worker.private + args.query_list
    for index in range(args.heads):
        query = worker.private + args.queries + FLOAT_BYTES * index * head.padded_columns
        source = float_address(worker, args.query, token_at(segment, position), index * head.columns)
        copy_padded(query, source, head.columns, head.padded_columns)
        normalise_and_rotate(head, query, args.query_norm, position)
        ints_at(queries)[index] = query

    products = worker.private + args.products
    for block in range(0, blocks, TILE_ROWS):
        keys = segment.state + args.block_keys_offset_bytes + HALF_BYTES * block * head.columns
        call_at(args.multiply, (keys, head.columns, queries, args.heads, products, _PRODUCT_BYTES))
        scores = worker.private + args.scores + FLOAT_BYTES * block
        vectors.fill(scores, 0.0, TILE_ROWS)
        for index in range(args.heads):
            vectors.add_positive(scores, products + index * _PRODUCT_BYTES, TILE_ROWS)
    worker.read_bytes += HALF_BYTES * blocks * head.columns


@compiled
def _count_from(scores: Address, blocks: int, least: int) -> int:
    count = 0
    for block in range(blocks):
        count += words_at(scores)[block] >= least
    return count


@compiled
def _keep_best(scores: Address, blocks: int, wanted: int, kept: Address) -> None:
    """Floats from 0 up are ordered as their bits, so the lowest score that is kept can be found a bit at a time."""
    least = 0
    for bit in range(30, -1, -1):
        if _count_from(scores, blocks, least | 1 << bit) >= wanted:
            least |= 1 << bit
    ties_left = wanted - _count_from(scores, blocks, least + 1)
    for block in range(blocks):
        score = words_at(scores)[block]
        ties_left -= score == least
        bytes_at(kept)[block] = score > least or (score == least and ties_left >= 0)


def choose_blocks(worker: Worker, args: IndexArguments) -> None:
    task = first_task(worker, worker.pool, worker.end_token - worker.first_token)
    while task >= 0:
        token = worker.first_token + task
        segment_index, position = locate_token(worker, token)
        whole_blocks = (position + 1) // args.block_positions
        kept = row_address(worker, args.kept_blocks, token)
        for block in range(whole_blocks + 1):
            bytes_at(kept)[block] = 1
        if whole_blocks > args.blocks_kept:
            _score_blocks(worker, args, segment_at(worker, segment_index), position, whole_blocks)
            _keep_best(worker.private + args.scores, whole_blocks, args.blocks_kept, kept)
        task = next_task(worker, worker.pool)
