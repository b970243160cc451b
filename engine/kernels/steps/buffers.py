"""Activations as kernels see them: rows of floats, of 8-bit codes, or of both."""

import math

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.layouts import CODES_BYTES, SUB_BLOCK_COLUMNS

# Where a buffer lies.
SHARED = 0
PRIVATE = 1  # each worker has its own
LOGITS = 2  # the caller's array, which has rows for the output tokens alone

NO_CODES = -1


class BufferView(Record):
    """[tokens * rows_per_token][padded_columns], in whichever forms the buffer's readers need."""

    memory: int  # SHARED, PRIVATE or LOGITS
    offset_bytes: int
    stride_bytes: int  # from one row to the next
    columns: int
    padded_columns: int  # a multiple of 32. The padding holds zeros
    rows_per_token: int
    has_floats: bool  # at the start of a row
    codes_offset_bytes: int  # within a row, or NO_CODES


@compiled
def row_address(worker: Worker, buffer: BufferView, row: int) -> Address:
    if buffer.memory == LOGITS:
        return worker.logits + (row - worker.first_token) * buffer.stride_bytes
    base = worker.private if buffer.memory == PRIVATE else worker.shared
    return base + buffer.offset_bytes + row * buffer.stride_bytes


@compiled
def float_address(worker: Worker, buffer: BufferView, row: int, column: int) -> Address:
    return row_address(worker, buffer, row) + FLOAT_BYTES * column


@compiled
def write_row(worker: Worker, buffer: BufferView, row: int, column: int, floats: Address, count: int) -> None:
    """Write float32[count] from `column` on, in each form that the buffer holds."""
    address = row_address(worker, buffer, row)
    if buffer.has_floats:
        vectors.copy(address + FLOAT_BYTES * column, floats, count)
    if buffer.codes_offset_bytes != NO_CODES:
        vectors.quantise(address + buffer.codes_offset_bytes + column // SUB_BLOCK_COLUMNS * CODES_BYTES, floats, count)


@compiled
def inverse_rms(row: Address, columns: int, padded_columns: int, epsilon: float) -> float:
    """Return 1 / the root of the mean square of float32[padded_columns], over `columns`."""
    return 1 / math.sqrt(vectors.dot(row, row, padded_columns) / columns + epsilon)
