"""Turns the rows that attention multiplies into 16-bit codes, in place: float32[count] becomes int16[count].

A dot product is at most the product of its two rows' lengths. Each row's codes are therefore made as large as they can
be while that product fits in 32 bits, and the sums are exact.
"""

import math
import operator

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.records import HALF_BYTES, Address
from rigtune.engine.kernels.codegen.staging import (
    F32,
    I16,
    I32,
    Float,
    Int,
    Pointer,
    Value,
    Variable,
    call,
    compiled,
    constant,
    loop,
    staged,
)
from rigtune.engine.kernels.steps.attention.softmax import load_row
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS

_LARGEST_CODE = 2**15 - 1
_KEY_LENGTH = 46000  # the root of 2**31, less what rounding may add
_WEIGHTS_LENGTH_BITS = 15
_ROUNDING_ROOM = 1.001
# A column of a chunk's values is then at most 2**16 long.
_LARGEST_VALUE_CODE = int(2**16 / math.sqrt(CHUNK_POSITIONS) / _ROUNDING_ROOM)
_LEAST_PEAK = 2.0**-20  # so that a row of zeros has a step too
_LEAST_SQUARES = 2.0**-80


@compiled
def encode_key(row: Address, count: int) -> float:
    """For a query too. Returns its step."""
    return _encode_key(row, vectors.dot(row, row, count), count)


@staged
def _encode_key(row: Pointer, squares: Float, count: Int) -> Float:
    length = call("llvm.sqrt.f32", F32, squares)
    step = simd.larger(length * (1 / _KEY_LENGTH), _peak(row, count) * (1 / _LARGEST_CODE))
    _round(row, step.like(1.0) / step, count)
    return step


@staged
def encode_value(row: Pointer, count: Int) -> Float:
    """Returns its step."""
    step = _peak(row, count) * (1 / _LARGEST_VALUE_CODE)
    _round(row, step.like(1.0) / step, count)
    return step


@staged
def take_in_steps(row: Pointer, value_steps: Pointer) -> Float:
    """Multiply each weight by the step of its position's value. Returns how often they can then be doubled."""
    weights = load_row(row)
    # Past a sequence's end, a step is whatever was left there.
    weights = (weights * load_row(value_steps)).where(weights.like(0.0) < weights, 0.0)
    row.store(weights)
    squares = simd.fma((weights * weights).fold(operator.add), _ROUNDING_ROOM, _LEAST_SQUARES)
    square_bits = (squares.bits_as(I32) >> 23) - 126  # from its exponent field: it is less than 2**square_bits
    length_bits = (square_bits + 1).shift_signed(1)
    return (length_bits.like(_WEIGHTS_LENGTH_BITS) - length_bits).convert("sitofp", F32)


@staged
def encode_weights(row: Pointer, factor: Float) -> None:
    row.store(_codes(load_row(row), factor))


def _codes(floats: Value, factor: Value) -> Value:
    return simd.fma(floats, factor, simd.ROUNDER).bits_as(I32).convert("trunc", I16)


def _peak(row: Pointer, count: Value) -> Value:
    peak = Variable(constant(row, F32, _LEAST_PEAK, vectors.WIDTH))
    with loop(count, vectors.WIDTH) as index:
        peak.value = simd.larger(peak.value, simd.magnitude(vectors.load(row, index)))
    return peak.value.fold(simd.larger)


def _round(row: Pointer, factor: Value, count: Value) -> None:
    with loop(count, vectors.WIDTH) as index:
        (row + index * HALF_BYTES).store(_codes(vectors.load(row, index), factor))
