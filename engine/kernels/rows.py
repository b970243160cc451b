"""Rows of activations, and the steps that work on each token's row alone."""

import math

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.memory import Record, call_at, ints_at, record
from rigtune.engine.kernels.staging import compiled
from rigtune.engine.kernels.vectors import CODES_BYTES
from rigtune.engine.kernels.worker import my_share
from rigtune.engine.model.layouts import STEP_COLUMNS

SHARED, PRIVATE, RESULTS = range(3)
# A row holds floats, 8-bit codes at `codes_offset`, or both: whatever its readers need. -1 is no codes.
BUFFER = record("memory offset stride_bytes columns padded_columns rows_per_token has_floats codes_offset")

EMBED = record("table row_bytes expand", out=BUFFER, scale=np.float32)
NORMALISE = record("weights scratch", source=BUFFER, out=BUFFER, epsilon=np.float32)
PUBLISH = record("", source=BUFFER, out=BUFFER)


@compiled
def row_address(worker: Record, buffer: Record, row: int) -> int:
    if buffer.memory == RESULTS:
        return worker.results + (row - worker.first_token) * buffer.stride_bytes
    base = worker.private if buffer.memory == PRIVATE else worker.shared
    return base + buffer.offset + row * buffer.stride_bytes


@compiled
def write_row(worker: Record, buffer: Record, row: int, column: int, floats: int, count: int) -> None:
    """Write `count` floats from `column` on, in each form that the buffer holds."""
    address = row_address(worker, buffer, row)
    if buffer.has_floats:
        vectors.scale(address + 4 * column, floats, 1.0, count)
    if buffer.codes_offset >= 0:
        vectors.quantise(address + buffer.codes_offset + column // STEP_COLUMNS * CODES_BYTES, floats, count)


@compiled
def rms_normalise(out: int, row: int, weights: int, columns: int, padded_columns: int, epsilon: float) -> None:
    factor = 1 / math.sqrt(vectors.sum_of_squares(row, padded_columns) / columns + epsilon)
    vectors.scale_by_weights(out, row, factor, weights, padded_columns)


def embed(worker: Record, step: Record) -> None:
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        out = row_address(worker, step.out, token)
        call_at(step.expand, (out, step.table + ints_at(worker.tokens)[token] * step.row_bytes, step.out.columns))
        vectors.scale(out, out, step.scale, step.out.padded_columns)


def normalise(worker: Record, step: Record) -> None:
    scratch, padded_columns = worker.private + step.scratch, step.source.padded_columns
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        row = row_address(worker, step.source, token)
        rms_normalise(scratch, row, step.weights, step.source.columns, padded_columns, step.epsilon)
        write_row(worker, step.out, token, 0, scratch, padded_columns)


def publish(worker: Record, step: Record) -> None:
    """Copy plain floats into the forms that a matrix product reads."""
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        write_row(worker, step.out, token, 0, row_address(worker, step.source, token), step.source.padded_columns)
