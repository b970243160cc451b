"""Arithmetic on vectors for staged code, written once for every instruction set."""

import math

import numpy as np

from rigtune.engine.kernels.codegen.staging import F16, F32, I16, I32, Pointer, Value, call
from rigtune.engine.kernels.codegen.target import NATIVE_HALVES, TARGET
from rigtune.engine.model.layouts import FloatLayout

LANES = TARGET.lanes
ROUNDER = 1.5 * 2**23  # adding it leaves a float's nearest integer in the low bits


def fma(left: Value, right: Value | float, addend: Value | float) -> Value:
    name = f"llvm.fmuladd.v{left.lanes}f32" if left.lanes else "llvm.fmuladd.f32"
    return call(name, left.type, left, left.like(right), left.like(addend))


def larger(left: Value, right: Value) -> Value:
    return left.where(right < left, right)


def magnitude(value: Value) -> Value:
    return (value.bits_as(I32) & 0x7FFFFFFF).bits_as(F32)


def from_halves(halves: Value) -> Value:
    """Widen the bits of 16-bit floats."""
    if NATIVE_HALVES:
        return halves.bits_as(F16).convert("fpext", F32)
    bits = halves.convert("zext", I32)
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.bits_as(F32) * 2.0**112).bits_as(I32)  # the product moves the exponent's bias from 15 to 127
    return (finite.where(shifted < 0x7C00 << 13, shifted | 0x7F800000) | ((bits & 0x8000) << 16)).bits_as(F32)


def to_halves(floats: Value) -> Value:
    """Round to the bits of 16-bit floats, saturating so that a KV cache never holds an infinity."""
    size = magnitude(floats)
    size = size.where(size < 65504.0, 65504.0)
    sign = floats.bits_as(I32) & -(2**31)
    if NATIVE_HALVES:
        return (size.bits_as(I32) | sign).bits_as(F32).convert("fptrunc", F16).bits_as(I16)
    bits = (size * 2.0**-112).bits_as(I32)
    return (((bits + 0xFFF + ((bits >> 13) & 1)) >> 13) | (sign >> 16)).convert("trunc", I16)


def load_floats(layout: FloatLayout, at: Pointer, lanes: int = 0) -> Value:
    if layout.weight_bytes == 4:
        return at.load(F32, lanes)
    halves = at.load(I16, lanes)
    return (halves.convert("zext", I32) << 16).bits_as(F32) if layout.brain_float else from_halves(halves)


def from_exponents(exponents: Value) -> Value:
    """Return 2 ** (byte - 128), or 0 for the two bytes that would give slow subnormal numbers."""
    wide = exponents.convert("zext", I32)
    return ((larger(wide, wide.like(1)) - 1) << 23).bits_as(F32)


def two_to_the(whole: Value) -> Value:
    """Exact, for whole numbers from -126 to 127."""
    return ((whole + (ROUNDER + 127)).bits_as(I32) << 23).bits_as(F32)


def exp2(power: Value) -> Value:
    """Good to 4e-6, for powers from -126 to 127. Others give any bits."""
    shifted = power + ROUNDER
    rest = power - (shifted - ROUNDER)
    fitted = np.polynomial.Chebyshev.interpolate(np.exp2, 4, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial)
    highest, *others = reversed(fitted.coef.tolist())
    series = rest.like(highest)
    for coefficient in others:
        series = fma(series, rest, coefficient)
    return (series.bits_as(I32) + (shifted.bits_as(I32) << 23)).bits_as(F32)


def exp(power: Value) -> Value:
    """Good to 3e-7. Below -60 it gives 0, which keeps slow subnormal numbers out of later products."""
    clamped = larger(power.where(power < 80.0, 80.0), power.like(-60.0))
    shifted = fma(clamped, 1 / math.log(2), ROUNDER)
    doublings = shifted - ROUNDER
    log2_high = 0.693359375  # few bits, so that its product is exact
    rest = fma(doublings, log2_high - math.log(2), fma(doublings, -log2_high, clamped))
    series = rest.like(1 / math.factorial(6))
    for order in reversed(range(6)):
        series = fma(series, rest, 1 / math.factorial(order))
    result = (series.bits_as(I32) + (shifted.bits_as(I32) << 23)).bits_as(F32)
    return result.like(0.0).where(power < -60.0, result)
