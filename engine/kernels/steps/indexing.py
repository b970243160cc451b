"""Sparse attention's indexer: a key for each block of positions, and each token's choice among the blocks."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, bytes_at, call_at, ints_at, record, words_at
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.heads import HEAD, copy_padded, normalise_and_rotate, store_key
from rigtune.engine.kernels.steps.rows import BUFFER, row_address
from rigtune.engine.kernels.threads.worker import first_task, my_share, next_task
from rigtune.engine.model.layouts import TILE_ROWS

INDEX = record(
    "heads block_positions blocks_kept query_norm key_norm multiply "
    "raw_keys block_keys "  # a row of floats for each position; F16 tiles
    "queries query_list products scores",  # offsets of scratch
    head=HEAD,
    query=BUFFER,
    key=BUFFER,
    kept=BUFFER,  # a byte for each block
)
_PRODUCT_BYTES = 4 * TILE_ROWS


def store_blocks(worker: Record, step: Record) -> None:
    size, columns, start = step.block_positions, step.head.padded_columns, worker.position
    mean = worker.private + step.queries
    first, end = my_share(worker, start // size, (start + worker.end_token - 1) // size + 1)
    for block in range(first, end):
        vectors.fill(mean, 0.0, columns)
        for position in range(block * size, min((block + 1) * size, start + worker.end_token)):
            raw = step.raw_keys + 4 * position * columns
            if position >= start:
                vectors.scale(raw, row_address(worker, step.key, position - start), 1.0, columns)
            vectors.add_scaled(mean, raw, 1 / size, columns)
        normalise_and_rotate(step.head, mean, step.key_norm, block * size)
        store_key(worker, step.head, mean, step.block_keys, block)


@compiled
def _score(worker: Record, step: Record, token: int, blocks: int) -> None:
    head, queries, products = step.head, worker.private + step.query_list, worker.private + step.products
    for index in range(step.heads):
        query = worker.private + step.queries + 4 * index * head.padded_columns
        source = row_address(worker, step.query, token) + 4 * index * head.columns
        copy_padded(query, source, head.columns, head.padded_columns)
        normalise_and_rotate(head, query, step.query_norm, worker.position + token)
        ints_at(queries)[index] = query
    for block in range(0, blocks, TILE_ROWS):
        keys, scores = step.block_keys + 2 * block * head.columns, worker.private + step.scores + 4 * block
        call_at(step.multiply, (keys, head.columns, queries, step.heads, products, _PRODUCT_BYTES))
        vectors.fill(scores, 0.0, TILE_ROWS)
        for index in range(step.heads):
            vectors.add_positive(scores, products + index * _PRODUCT_BYTES, TILE_ROWS)
    worker.read_bytes += 2 * blocks * head.columns


@compiled
def _count_from(scores: int, blocks: int, least: int) -> int:
    count = 0
    for block in range(blocks):
        count += words_at(scores)[block] >= least
    return count


def choose_blocks(worker: Record, step: Record) -> None:
    scores = worker.private + step.scores
    task = first_task(worker, worker.team, worker.end_token - worker.first_token)
    while task >= 0:
        token = worker.first_token + task
        blocks = (worker.position + token + 1) // step.block_positions
        kept = bytes_at(row_address(worker, step.kept, token))
        for block in range(blocks + 1):
            kept[block] = 1
        if blocks > step.blocks_kept:
            _score(worker, step, token, blocks)
            least = (
                0  # the lowest score that is kept, found a bit at a time: floats from 0 up are ordered as their bits
            )
            for bit in range(30, -1, -1):
                if _count_from(scores, blocks, least | 1 << bit) >= step.blocks_kept:
                    least |= 1 << bit
            ties_left = step.blocks_kept - _count_from(scores, blocks, least + 1)
            for block in range(blocks):
                score = words_at(scores)[block]
                ties_left -= score == least
                kept[block] = score > least or (score == least and ties_left >= 0)
        task = next_task(worker, worker.team)
