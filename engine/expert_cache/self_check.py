"""Compares a GPU's answers with the CPU's before any token depends on them."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.cuda.driver import GpuError
from rigtune.engine.expert_cache.banks import Bank, Mixture
from rigtune.engine.expert_cache.executor import Executor, Upload
from rigtune.engine.kernels import activations
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.model.layouts import TILE_ROWS
from rigtune.engine.plan.operands import Linear
from rigtune.engine.runtime.memory.weights import Weights, read_expert

_MOST_ERROR = 1e-6  # squared, and relative: both sides work in floats


def check_bank(executor: Executor, first_slot: int, bank: Bank, mixtures: list[Mixture], weights: Weights) -> None:
    for index, expert in ((bank.members[0], 0), (bank.members[-1], mixtures[0].routing.experts - 1)):
        gate, up, down = mixtures[index].linears
        row = np.random.default_rng(index).normal(size=gate.weight.columns).astype(np.float32)
        hidden = _apply(gate, expert, row, weights) * _apply(up, expert, row, weights)
        expected = _apply(down, expert, hidden, weights)
        executor.fill(Upload(first_slot, index, expert))
        if not np.sum((executor.compute(first_slot, row) - expected) ** 2) <= _MOST_ERROR * np.sum(expected**2):
            raise GpuError(
                f"GPU {executor.device.index} and the CPU differ on expert {expert} of layer {mixtures[index].layer}, "
                "so the cache is not used. Leave out --expert-cache, and report this with rigtune doctor --snapshot."
            )


def _apply(linear: Linear, expert: int, row: NDArray[np.float32], weights: Weights) -> NDArray[np.float32]:
    """From the file's own rows, so that the gathering of the tiles is checked too."""
    result = np.pad(read_expert(linear.weight, expert) @ row, (0, -linear.weight.rows % TILE_ROWS))
    if linear.bias:
        result += weights.vectors[linear.bias][expert]
    limit = np.array(linear.limit, np.float32)
    Kernel(activations.activate_row)(result.ctypes.data, linear.activation, limit.ctypes.data, len(result))
    return result[: linear.weight.rows]
