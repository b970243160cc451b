"""Prepares one head of a query or key, and stores keys as the tiles of a matrix whose rows are positions."""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, floats_at, halves_at, record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.rows import inverse_rms
from rigtune.engine.model.layouts import TILE_ROWS

HEAD = record("columns padded_columns rope rope_pairs split_halves halves", epsilon=np.float32)  # halves: scratch


@compiled
def copy_padded(out: int, row: int, columns: int, padded_columns: int) -> None:
    source, target = floats_at(row), floats_at(out)
    for column in range(columns):
        target[column] = source[column]
    for column in range(columns, padded_columns):
        target[column] = 0


@compiled
def normalise_and_rotate(head: Record, row: int, norm: int, position: int) -> None:
    if norm:
        factor = inverse_rms(row, head.columns, head.padded_columns, head.epsilon)
        vectors.scale_by_weights(row, row, factor, norm, head.padded_columns)
    pairs, values = head.rope_pairs, floats_at(row)
    turns = floats_at(head.rope + 8 * pairs * position)  # cosines, then sines
    stride, gap = (1, pairs) if head.split_halves else (2, 1)
    for pair in range(pairs):
        x, y = values[pair * stride], values[pair * stride + gap]
        values[pair * stride] = x * turns[pair] - y * turns[pairs + pair]
        values[pair * stride + gap] = x * turns[pairs + pair] + y * turns[pair]


@compiled
def store_key(worker: Record, head: Record, row: int, tiles: int, place: int) -> None:
    halves = worker.private + head.halves
    vectors.store_halves(halves, row, head.padded_columns)
    keys = halves_at(tiles + 2 * (place // TILE_ROWS * head.columns * TILE_ROWS + place % TILE_ROWS))
    for column in range(head.columns):
        keys[column * TILE_ROWS] = halves_at(halves)[column]
