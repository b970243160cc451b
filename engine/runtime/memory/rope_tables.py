"""The cosines and sines by which attention rotates its heads, worked out once for every position."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Rope
from rigtune.engine.plan.operations import Attention
from rigtune.engine.runtime.memory.weights import Vectors


def rope_tables(plan: Plan, context: int, vectors: Vectors) -> dict[Rope, NDArray[np.float32]]:
    """Each is [context][2][pairs]: a position's cosines, then its sines."""
    ropes = {operation.rope for operation in plan.operations if isinstance(operation, Attention)}
    return {rope: _table(rope, context, vectors) for rope in ropes}


def _table(rope: Rope, context: int, vectors: Vectors) -> NDArray[np.float32]:
    radians = np.array(rope.radians_per_position)
    if rope.divisors:
        radians /= vectors[rope.divisors][0, : len(radians)]
    positions = np.arange(context)
    table = np.empty((context, 2, len(radians)), np.float32)
    for pair, step in enumerate(radians):
        table[:, 0, pair] = rope.magnitude * np.cos(positions * step)
        table[:, 1, pair] = rope.magnitude * np.sin(positions * step)
    return table
