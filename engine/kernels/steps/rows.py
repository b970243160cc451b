"""Rows of activations, and the steps that work on each token's row alone."""

import math

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, floats_at, record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.threads.worker import my_share
from rigtune.engine.kernels.vectors import CODES_BYTES
from rigtune.engine.model.layouts import STEP_COLUMNS

SHARED, PRIVATE, RESULTS = range(3)
# A row holds floats, 8-bit codes at `codes_offset`, or both: whatever its readers need. -1 is no codes.
BUFFER = record("memory offset stride_bytes columns padded_columns rows_per_token has_floats codes_offset")

NORMALISE = record(
    "weights weight_stride groups accumulate out_scale scratch",
    source=BUFFER,
    out=BUFFER,
    epsilon=np.float32,
    scale=np.float32,
)
MULTIPLY = record("has_factors first_factor scratch", source=BUFFER, factors=BUFFER, out=BUFFER)
SCATTER = record("accumulate", source=BUFFER, gates=BUFFER, out=BUFFER, scale=np.float32)
AGREEMENT = record("", key=BUFFER, query=BUFFER, out=BUFFER)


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
def inverse_rms(row: int, columns: int, padded_columns: int, epsilon: float) -> float:
    return 1 / math.sqrt(vectors.dot(row, row, padded_columns) / columns + epsilon)


def normalise(worker: Record, step: Record) -> None:
    scratch, groups = worker.private + step.scratch, step.groups
    columns, padded_columns = step.source.columns // groups, step.source.padded_columns // groups
    first, end = my_share(worker, worker.first_token * groups, worker.end_token * groups)
    for task in range(first, end):
        token, group = divmod(task, groups)
        row = row_address(worker, step.source, token) + 4 * group * columns
        factor = step.scale * inverse_rms(row, columns, padded_columns, step.epsilon)
        vectors.scale_by_weights(scratch, row, factor, step.weights + 4 * group * step.weight_stride, padded_columns)
        if step.accumulate:
            vectors.add_scaled(scratch, row_address(worker, step.out, token) + 4 * group * columns, 1.0, padded_columns)
        if step.out_scale:
            vectors.scale(scratch, scratch, floats_at(step.out_scale)[0], padded_columns)
        write_row(worker, step.out, token, group * columns, scratch, padded_columns)


def multiply(worker: Record, step: Record) -> None:
    """Without factors, it only copies plain floats into the forms that a matrix product reads."""
    scratch, columns = worker.private + step.scratch, step.out.padded_columns
    streams = step.source.columns // step.out.columns
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        row = row_address(worker, step.source, token)
        if step.has_factors:
            factors = row_address(worker, step.factors, token) + 4 * step.first_factor
            vectors.scale_by_weights(scratch, row, 1 / streams, factors, columns)
            for start in range(4 * columns, 4 * columns * streams, 4 * columns):
                vectors.add_products(scratch, row + start, 1 / streams, factors + start, columns)
            row = scratch
        write_row(worker, step.out, token, 0, row, columns)


def scatter(worker: Record, step: Record) -> None:
    streams, columns = step.gates.columns, step.source.padded_columns
    first, end = my_share(worker, worker.first_token * streams, worker.end_token * streams)
    for task in range(first, end):
        token, stream = divmod(task, streams)
        out, row = row_address(worker, step.out, token) + 4 * stream * columns, row_address(worker, step.source, token)
        factor = step.scale * floats_at(row_address(worker, step.gates, token))[stream]
        if step.accumulate:
            vectors.add_scaled(out, row, factor, columns)
        else:
            vectors.scale(out, row, factor, columns)


def agreement(worker: Record, step: Record) -> None:
    streams, columns = step.out.columns, step.key.columns // step.out.columns
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        key, query = row_address(worker, step.key, token), row_address(worker, step.query, token)
        for stream in range(streams):
            score = vectors.dot(key + 4 * stream * columns, query + 4 * stream * columns, columns) / math.sqrt(columns)
            root = math.copysign(math.sqrt(max(abs(score), 1e-6)), score)
            floats_at(row_address(worker, step.out, token))[stream] = 1 / (1 + vectors.exp(-root))
