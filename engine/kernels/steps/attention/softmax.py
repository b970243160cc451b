"""The arithmetic of attention's softmax, in which a score is a power of two. A row is float32[CHUNK_POSITIONS]."""

import operator

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.staging import F32, Float, Pointer, Value, call, staged
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS

NO_SCORE = -1e30
# Smaller powers give 0, which keeps slow subnormal numbers out of later products. No float's sum would notice them.
_LEAST_WEIGHT_POWER = -40.0
_LEAST_SHARE_POWER = -100.0  # a partial result's sums may themselves be up to 2**56


def load_row(row: Pointer) -> Value:
    """As one wide vector, which LLVM divides among registers."""
    return row.load(F32, CHUNK_POSITIONS)


@staged
def whole_peak(row: Pointer) -> Float:
    """The largest score, rounded up."""
    peak = load_row(row).fold(simd.larger)
    return call("llvm.ceil.f32", F32, simd.larger(peak, peak.like(NO_SCORE)))


@staged
def two_to_the(whole: Float) -> Float:
    return whole.like(0.0).where(whole < _LEAST_SHARE_POWER, simd.two_to_the(whole))


@staged
def exponentiate(row: Pointer, peak: Float) -> Float:
    """row = 2 ** (row - peak). Returns its sum."""
    powers = load_row(row) - peak
    weights = powers.like(0.0).where(powers < _LEAST_WEIGHT_POWER, simd.exp2(powers))
    row.store(weights)
    return weights.fold(operator.add)
