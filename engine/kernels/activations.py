"""The functions that follow a matrix product."""

import math
from collections.abc import Callable

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES
from rigtune.engine.kernels.codegen.staging import F32, Float, Int, Pointer, Value, loop, staged
from rigtune.engine.kernels.vectors import WIDTH
from rigtune.engine.plan.operands import Activation


def times_sigmoid(factor: Value, argument: Value) -> Value:
    return factor / (simd.exp(argument * -1.0) + 1.0)


def _at_most(value: Value, limit: Value) -> Value:
    return value.where(value < limit, limit)


_FORMULAS: dict[Activation, Callable[[Value, Value], Value]] = {
    Activation.SILU: lambda x, limit: times_sigmoid(x, x),
    Activation.GELU: lambda x, limit: times_sigmoid(x, x * simd.fma(x * x, 0.044715, 1.0) * math.sqrt(8 / math.pi)),
    Activation.SIGMOID: lambda x, limit: times_sigmoid(x.like(1.0), x),
    Activation.SOFT_CAP: lambda x, limit: times_sigmoid(limit * 2.0, x * 2.0 / limit) - limit,
    Activation.CAPPED_SWISH: lambda x, limit: times_sigmoid(_at_most(x, limit), _at_most(x, limit) * 1.702),
    Activation.CLAMPED_PLUS_ONE: lambda x, limit: simd.larger(_at_most(x, limit), limit * -1.0) + 1.0,
}


@staged
def activate(row: Pointer, activation: Int, limit: Float, count: Int) -> None:
    """Apply an Activation to float32[count], in place."""
    builder = row.builder
    for kind, formula in _FORMULAS.items():
        is_asked_for = builder.icmp_signed("==", activation.llvm, activation.like(int(kind)).llvm)
        with builder.if_then(is_asked_for), loop(count, WIDTH) as index:
            place = row + index * FLOAT_BYTES
            place.store(formula(place.load(F32, WIDTH), limit.spread(WIDTH)))
