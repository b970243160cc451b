"""Prepares one head of a query or key: its norm, and its rotation by position."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import floats_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.buffers import inverse_rms


class Head(Record):
    columns: int
    padded_columns: int
    rope: Address  # float32[context][2][rope_pairs]: each position's cosines, then its sines
    rope_pairs: int
    split_halves: bool  # a pair is columns (i, i + rope_pairs) rather than (2i, 2i + 1)
    epsilon: float


@compiled
def copy_padded(out: Address, row: Address, columns: int, padded_columns: int) -> None:
    """Copy any number of floats, and follow them with zeros."""
    source = floats_at(row)
    target = floats_at(out)
    for column in range(columns):
        target[column] = source[column]
    for column in range(columns, padded_columns):
        target[column] = 0


@compiled
def normalise_and_rotate(head: Head, row: Address, norm: Address, position: int) -> None:
    """`row` is float32[padded_columns], and so are the weights at `norm`, if there are any."""
    if norm:
        factor = inverse_rms(row, head.columns, head.padded_columns, head.epsilon)
        vectors.scale_by_weights(row, row, factor, norm, head.padded_columns)
    pairs = head.rope_pairs
    cosines = floats_at(head.rope + FLOAT_BYTES * pairs * 2 * position)
    sines = floats_at(head.rope + FLOAT_BYTES * pairs * (2 * position + 1))
    stride = 1 if head.split_halves else 2
    gap = pairs if head.split_halves else 1
    values = floats_at(row)
    for pair in range(pairs):
        x = values[pair * stride]
        y = values[pair * stride + gap]
        values[pair * stride] = x * cosines[pair] - y * sines[pair]
        values[pair * stride + gap] = x * sines[pair] + y * cosines[pair]
