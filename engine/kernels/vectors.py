"""Loops over rows of float32 activations. Every `count` is a multiple of 16; rows are padded with zeros to suit."""

import operator

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.staging import (
    F32,
    I8,
    I32,
    Float,
    Int,
    Pointer,
    Value,
    Variable,
    loop,
    staged,
    vector,
)

WIDTH = 16  # on every instruction set, so that sums are taken in one order

# 32 quantised activations: their codes, their scale, and minus the sum of all, of the first and of the last 16.
CODES_SCALE, CODES_SUM, CODES_HALF_SUMS, CODES_BYTES = 32, 36, 40, 48


def _floats(row: Pointer, index: Value) -> Value:
    return (row + index * 4).load(F32, WIDTH)


@staged
def fill(out: Pointer, number: Float, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * 4).store(number.spread(WIDTH))


@staged
def scale(out: Pointer, row: Pointer, factor: Float, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * 4).store(_floats(row, index) * factor)


@staged
def add_scaled(out: Pointer, row: Pointer, factor: Float, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * 4).store(simd.fma(_floats(row, index), factor, _floats(out, index)))


@staged
def scale_by_weights(out: Pointer, row: Pointer, factor: Float, weights: Pointer, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * 4).store(_floats(row, index) * factor * _floats(weights, index))


@staged
def add_products(out: Pointer, row: Pointer, factor: Float, weights: Pointer, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * 4).store(simd.fma(_floats(row, index) * factor, _floats(weights, index), _floats(out, index)))


@staged
def add_positive(out: Pointer, row: Pointer, count: Int) -> None:
    with loop(count, WIDTH) as index:
        values = _floats(row, index)
        (out + index * 4).store(_floats(out, index) + simd.larger(values, values.like(0.0)))


@staged
def dot(left: Pointer, right: Pointer, count: Int) -> Float:
    total = Variable(simd.constant(left, F32, 0.0, WIDTH))
    with loop(count, WIDTH) as index:
        total.value = simd.fma(_floats(left, index), _floats(right, index), total.value)
    return total.value.fold(operator.add)


@staged
def show_only(row: Pointer, first: Int, end: Int, count: Int) -> None:
    """Make every score outside range(first, end) vanish in a softmax."""
    lanes = end.wrap(vector(I32, WIDTH)(list(range(WIDTH))))
    with loop(count, WIDTH) as index:
        early, shown = (lanes < (bound - index).convert("trunc", I32) for bound in (first, end))
        scores = _floats(row, index).where(shown, float("-inf"))
        (row + index * 4).store(scores.like(float("-inf")).where(early, scores))


@staged
def largest(row: Pointer, floor: Float, count: Int) -> Float:
    peak = Variable(floor.spread(WIDTH))
    with loop(count, WIDTH) as index:
        peak.value = simd.larger(peak.value, _floats(row, index))
    return peak.value.fold(simd.larger)


@staged
def exponentiate(row: Pointer, peak: Float, count: Int) -> Float:
    """row = exp(row - peak). Returns its sum."""
    total = Variable(simd.constant(row, F32, 0.0, WIDTH))
    with loop(count, WIDTH) as index:
        values = simd.exp(_floats(row, index) - peak)
        (row + index * 4).store(values)
        total.value += values
    return total.value.fold(operator.add)


@staged
def exp(power: Float) -> Float:
    return simd.exp(power)


@staged
def store_halves(out: Pointer, row: Pointer, count: Int) -> None:
    with loop(count, WIDTH) as index:
        (out + index * 2).store(simd.to_halves(_floats(row, index)))


@staged
def quantise(out: Pointer, row: Pointer, count: Int) -> None:
    """Write 8-bit codes, in groups of 32 as the CODES_ offsets describe."""
    with loop(count, 2 * WIDTH) as index:
        group = out + index // (2 * WIDTH) * CODES_BYTES
        halves = [_floats(row, index), _floats(row, index + WIDTH)]
        peak = simd.larger(*map(simd.magnitude, halves)).fold(simd.larger)
        peak = simd.larger(peak, peak.like(1e-30))
        step = peak * (1 / simd.MAX_ACTIVATION_CODE)
        per_step = peak.like(float(simd.MAX_ACTIVATION_CODE)) / peak
        sums = []
        for half, values in enumerate(halves):
            rounded = simd.fma(values, per_step, simd.ROUNDER)
            (group + half * WIDTH).store(rounded.bits_as(I32).convert("trunc", I8))
            sums.append((rounded.like(simd.ROUNDER) - rounded).fold(operator.add))
            (group + CODES_HALF_SUMS + 4 * half).store(sums[half] * step)
        (group + CODES_SCALE).store(step)
        (group + CODES_SUM).store((sums[0] + sums[1]) * step)
