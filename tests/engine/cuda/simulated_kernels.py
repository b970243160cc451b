"""Runs the GPU kernels in numba's simulator, which needs a process of its own, against the gguf package."""

import gguf
import numpy as np
from numba import cuda

from rigtune.engine.cuda import arithmetic, kernels
from rigtune.engine.cuda.launches import WARPS, Role
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.weights import repack
from rigtune.engine.model.layouts import LAYOUTS
from rigtune.engine.plan.operands import Activation
from support.weights import TYPES, dequantise, random_weights

COLUMNS, FIRST_SLOT, LIMIT = 512, 5, 3.0
FORMULAS = {
    Activation.NONE: lambda x: x,
    Activation.SILU: lambda x: x / (1 + np.exp(-x)),
    Activation.GELU: lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    Activation.CAPPED_SWISH: lambda x: np.minimum(x, LIMIT) / (1 + np.exp(-1.702 * np.minimum(x, LIMIT))),
    Activation.CLAMPED_PLUS_ONE: lambda x: np.clip(x, -LIMIT, LIMIT) + 1,
}
kernels._inlined, kernels._activated = (lambda function: function), arithmetic.activated  # the simulator runs Python
random, numbers = np.random.default_rng(0), arithmetic.numbers()


def check_product(type_name, role, activation, tiles, hits):
    """Each hit is (token, slot). The bank has two slots, each of a gap, the tiles and a bias."""
    size = LAYOUTS[type_name].tile_bytes(COLUMNS)
    bank, raw = (
        np.zeros((2, 128 + tiles * (size + 128)), np.uint8),
        random_weights(type_name, (2, 32 * tiles, COLUMNS), random, 0.1),
    )
    biases, x = random.normal(size=(2, 32 * tiles)).astype("f4"), random.normal(size=(2, COLUMNS)).astype("f4")
    for slot in range(2):
        Kernel(repack.repack, weight_type=type_name)(
            bank[slot, 128:].ctypes.data, raw[slot].ctypes.data, 32 * tiles, COLUMNS
        )
        bank[slot, -128 * tiles :] = biases[slot].view(np.uint8)
    request = np.array([9, *(word for token, slot in hits for word in (token, FIRST_SLOT + slot, 0))], np.int32)
    out, views = (
        np.full(len(hits) * 32 * tiles, 2, "f4"),
        [bank.ravel().view(kind) for kind in ("u1", "u2", "u4", "f4")],
    )
    sizes = (1, role, FIRST_SLOT, bank.shape[1], 128, size, 128 + tiles * size, COLUMNS, COLUMNS, activation, LIMIT)
    launch = cuda.jit(kernels.product(type_name))[(len(hits), tiles), (32, WARPS)]
    launch(*views, numbers, arithmetic.code_table(type_name), request, x.ravel(), out, *sizes)
    weights = dequantise(raw, type_name)
    sums = [weights[slot] @ x[n if role == Role.DOWN else token] + biases[slot] for n, (token, slot) in enumerate(hits)]
    expected = FORMULAS[activation](np.concatenate(sums)) * (2 if role == Role.UP else 1)
    np.testing.assert_allclose(out, expected, atol=2e-4, err_msg=type_name)


assert {gguf.GGMLQuantizationType[name].name for name in TYPES} == set(LAYOUTS)
for number, type_name in enumerate(TYPES):
    check_product(type_name, Role(number % 3), list(FORMULAS)[number % 5], 1, [(1, 1)])
for role in (Role.UP, Role.DOWN):
    check_product("Q4_0", role, Activation.NONE, 2, [(1, 0), (0, 1)])

request, rows, out = (
    np.array([0, 2, 2, 3, *[0] * 9], np.int32),
    random.normal(size=(3, 64)).astype("f4"),
    np.ones(192, "f4"),
)
request.view("f4")[6::3] = 0.5, 0.25, 2
cuda.jit(kernels.weighted_sum)[(3, 2), (32, 1)](request, request.view("f4"), rows.ravel(), out, 0, 4)
np.testing.assert_allclose(out, np.concatenate([rows[0] / 2 + rows[1] / 4, np.zeros(64), 2 * rows[2]]), atol=1e-6)
