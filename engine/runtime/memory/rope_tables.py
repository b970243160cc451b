"""The cosines and sines by which attention rotates its heads, worked out once for every position."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Rope
from rigtune.engine.plan.operations import Attention
from rigtune.engine.runtime.memory.weights import Vectors

_RUN_POSITIONS = 256


def rope_tables(plan: Plan, context: int, vectors: Vectors) -> dict[Rope, NDArray[np.float32]]:
    """Each is [context][2][pairs]: a position's cosines, then its sines."""
    ropes = {operation.rope for operation in plan.operations if isinstance(operation, Attention)}
    return {rope: _table(rope, context, vectors) for rope in ropes}


def _table(rope: Rope, context: int, vectors: Vectors) -> NDArray[np.float32]:
    radians = np.array(rope.radians_per_position)
    if rope.divisors:
        radians /= vectors[rope.divisors][0, : len(radians)]
    # Turning each run's first angle on by complex products is several times quicker than so many cosines and sines.
    turns = rope.magnitude * np.exp(1j * np.outer(np.arange(_RUN_POSITIONS), radians))
    table = np.empty((context, 2, len(radians)), np.float32)
    for first in range(0, context, _RUN_POSITIONS):
        run = turns[: context - first] * np.exp(1j * first * radians)
        table[first : first + _RUN_POSITIONS, 0] = run.real
        table[first : first + _RUN_POSITIONS, 1] = run.imag
    return table
