"""The functions that follow a matrix product."""

import math
from collections.abc import Callable

from rigtune.engine.cuda.staging.values import Value, Variable
from rigtune.engine.plan.operands import Activation


def sigmoid(x: Value) -> Value:
    return x.like(1) / (x.warp.exp(x * -1.0) + 1.0)


def silu(x: Value) -> Value:
    return x * sigmoid(x)


_FORMULAS: dict[Activation, Callable[[Value, Value], Value]] = {
    Activation.SILU: lambda x, limit: silu(x),
    Activation.GELU: lambda x, limit: x * sigmoid(x * (x * x * 0.044715 + 1.0) * math.sqrt(8 / math.pi)),
    Activation.SIGMOID: lambda x, limit: sigmoid(x),
    Activation.SOFT_CAP: lambda x, limit: limit * 2.0 * sigmoid(x * 2.0 / limit) - limit,
    Activation.CAPPED_SWISH: lambda x, limit: x.at_most(limit) * sigmoid(x.at_most(limit) * 1.702),
    Activation.CLAMPED_PLUS_ONE: lambda x, limit: x.at_most(limit).at_least(limit * -1.0) + 1.0,
}


def activate(x: Value, activation: Value, limit: Value) -> Value:
    result = Variable(x)
    for kind, formula in _FORMULAS.items():
        with x.warp.when(activation.equals(int(kind))):
            result.value = formula(x, limit)
    return result.value
