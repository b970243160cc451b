"""Picks the best few of some scores, without the branches that a sort would mispredict.

A key is an int32 in the order of its score. Even a NaN has one, so the picks are always distinct and in range.
"""

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES
from rigtune.engine.kernels.codegen.staging import I32, I64, Int, Pointer, Value, Variable, constant, loop, staged
from rigtune.engine.kernels.vectors import WIDTH, indices_from, load

_TAKEN = -(2**31)
_MAGNITUDE_BITS = 2**31 - 1


def _smaller(left: Value, right: Value) -> Value:
    return left.where(left < right, right)


@staged
def write_keys(keys: Pointer, scores: Pointer, count: Int, padded_count: Int) -> None:
    with loop(padded_count, WIDTH) as index:
        bits = load(scores, index).bits_as(I32)
        ordered = (bits.like(0) - (bits & _MAGNITUDE_BITS)).where(bits < 0, bits)
        (keys + index * FLOAT_BYTES).store(ordered.where(indices_from(index) < count.convert("trunc", I32), _TAKEN))


@staged
def take_best(keys: Pointer, padded_count: Int) -> Int:
    """Return the index of the largest key that is left, or of the first of several."""
    best_keys = Variable(constant(keys, I32, _TAKEN, WIDTH))
    best_indices = Variable(constant(keys, I32, 0, WIDTH))
    with loop(padded_count, WIDTH) as index:
        these = (keys + index * FLOAT_BYTES).load(I32, WIDTH)
        best_indices.value = indices_from(index).where(best_keys.value < these, best_indices.value)
        best_keys.value = simd.larger(best_keys.value, these)
    is_beaten = best_keys.value < best_keys.value.fold(simd.larger)
    winners = best_indices.value.like(_MAGNITUDE_BITS).where(is_beaten, best_indices.value)
    best = winners.fold(_smaller).convert("zext", I64)
    (keys + best * FLOAT_BYTES).store(constant(keys, I32, _TAKEN))
    return best
