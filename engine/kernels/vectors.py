"""Loops over rows of activations. Each Pointer is to float32[count] unless it says otherwise, and `out` may be `row`.

Every `count` is a multiple of 16, and rows are padded with zeros to suit.
"""

import operator

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.instruction_set import MAX_ACTIVATION_CODE
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES
from rigtune.engine.kernels.codegen.staging import (
    F32,
    I8,
    I32,
    Float,
    Int,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    staged,
    vector,
)
from rigtune.engine.model.layouts import CODES_BYTES, CODES_HALF_SUMS, CODES_SCALE, CODES_SUM, SUB_BLOCK_COLUMNS

WIDTH = 16  # on every instruction set, so that sums are taken in one order
_GROUP = SUB_BLOCK_COLUMNS  # activations whose codes share a step
_GROUPS_AT_ONCE = 8


def load(row: Pointer, index: Value) -> Value:
    return (row + index * FLOAT_BYTES).load(F32, WIDTH)


def indices_from(first: Value) -> Value:
    """Those of the lanes that `load` gives at this one."""
    return first.wrap(vector(I32, WIDTH)(list(range(WIDTH)))) + first.convert("trunc", I32)


@staged
def fill(out: Pointer, number: Float, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(number.spread(WIDTH))


@staged
def copy(out: Pointer, row: Pointer, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(load(row, index))


@staged
def scale(out: Pointer, row: Pointer, factor: Float, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(load(row, index) * factor)


@staged
def add_scaled(out: Pointer, row: Pointer, factor: Float, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(simd.fma(load(row, index), factor, load(out, index)))


@staged
def blend(out: Pointer, out_factor: Float, row: Pointer, factor: Float, count: Int) -> None:
    """out = out * out_factor + row * factor"""
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(simd.fma(load(row, index), factor, load(out, index) * out_factor))


@staged
def scale_by_weights(out: Pointer, row: Pointer, factor: Float, weights: Pointer, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(load(row, index) * factor * load(weights, index))


@staged
def add_products(out: Pointer, row: Pointer, factor: Float, weights: Pointer, count: Int) -> None:
    """out += row * factor * weights"""
    with loop(count, WIDTH) as index:
        (out + index * FLOAT_BYTES).store(simd.fma(load(row, index) * factor, load(weights, index), load(out, index)))


@staged
def add_positive(out: Pointer, row: Pointer, count: Int) -> None:
    """out += max(row, 0)"""
    with loop(count, WIDTH) as index:
        values = load(row, index)
        (out + index * FLOAT_BYTES).store(load(out, index) + simd.larger(values, values.like(0.0)))


@staged
def dot(left: Pointer, right: Pointer, count: Int) -> Float:
    total = Variable(constant(left, F32, 0.0, WIDTH))
    with loop(count, WIDTH) as index:
        total.value = simd.fma(load(left, index), load(right, index), total.value)
    return total.value.fold(operator.add)


@staged
def show_only(row: Pointer, first: Int, end: Int, count: Int) -> None:
    """Make every score outside range(first, end) vanish in a softmax."""
    with loop(count, WIDTH) as index:
        before_first = indices_from(index) < first.convert("trunc", I32)
        before_end = indices_from(index) < end.convert("trunc", I32)
        scores = load(row, index).where(before_end, float("-inf"))
        (row + index * FLOAT_BYTES).store(scores.like(float("-inf")).where(before_first, scores))


@staged
def largest(row: Pointer, floor: Float, count: Int) -> Float:
    peak = Variable(floor.spread(WIDTH))
    with loop(count, WIDTH) as index:
        peak.value = simd.larger(peak.value, load(row, index))
    return peak.value.fold(simd.larger)


@staged
def exponentiate(row: Pointer, peak: Float, count: Int) -> Float:
    """row = exp(row - peak). Returns its sum."""
    total = Variable(constant(row, F32, 0.0, WIDTH))
    with loop(count, WIDTH) as index:
        values = simd.exp(load(row, index) - peak)
        (row + index * FLOAT_BYTES).store(values)
        total.value += values
    return total.value.fold(operator.add)


@staged
def exp(power: Float) -> Float:
    return simd.exp(power)


@staged
def store_halves(out: Pointer, row: Pointer, count: Int) -> None:
    """`out` is float16[count]."""
    with loop(count, WIDTH) as index:
        (out + index * HALF_BYTES).store(simd.to_halves(load(row, index)))


@staged
def quantise(out: Pointer, row: Pointer, count: Int) -> None:
    """Write 8-bit codes, in groups of 32 as the CODES_ offsets of `model.layouts` describe."""
    together = count // (_GROUPS_AT_ONCE * _GROUP) * (_GROUPS_AT_ONCE * _GROUP)
    with loop(together, _GROUPS_AT_ONCE * _GROUP) as index:
        _quantise_groups(out, row, index, _GROUPS_AT_ONCE)
    with loop(count - together, _GROUP) as index:
        _quantise_groups(out, row, together + index, 1)


def _quantise_groups(out: Pointer, row: Pointer, first: Value, groups: int) -> None:
    """Each group's peak and sums are a lane of one vector, so that several share the shuffles and the division."""
    values = (row + first * FLOAT_BYTES).load(F32, groups * _GROUP)
    peaks = simd.magnitude(values).fold_runs(simd.larger, _GROUP)
    peaks = simd.larger(peaks, peaks.like(1e-30))
    steps = peaks * (1 / MAX_ACTIVATION_CODE)
    per_step = peaks.like(float(MAX_ACTIVATION_CODE)) / peaks
    rounded = simd.fma(values, per_step.pick([lane // _GROUP for lane in range(values.lanes)]), simd.ROUNDER)
    half_sums = (rounded.like(simd.ROUNDER) - rounded).fold_runs(operator.add, _GROUP // 2)
    low, high = (half_sums.pick(range(half, half_sums.lanes, 2)) for half in range(2))
    fields = {
        CODES_SCALE: steps,
        CODES_SUM: (low + high) * steps,
        CODES_HALF_SUMS: low * steps,
        CODES_HALF_SUMS + FLOAT_BYTES: high * steps,
    }
    for group in range(groups):
        start = out + (first // _GROUP + group) * CODES_BYTES
        for lane in range(0, _GROUP, WIDTH):
            lanes = range(group * _GROUP + lane, group * _GROUP + lane + WIDTH)
            (start + lane).store(rounded.pick(lanes).bits_as(I32).convert("trunc", I8))
        for offset_bytes, field in fields.items():
            (start + offset_bytes).store(field.pick([group]))
