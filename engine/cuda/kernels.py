"""The two GPU kernels. Importing this needs the cuda extra."""

from typing import Any

import numpy as np
from numba import cuda, njit

from rigtune.engine.cuda import arithmetic
from rigtune.engine.cuda.arithmetic import Pointer
from rigtune.engine.cuda.launches import HIT_SLOT, HIT_TOKEN, HIT_WEIGHT, HIT_WORDS, WARPS, Role

_DOWN = int(Role.DOWN)
_UP = int(Role.UP)
_inlined = njit(inline="always")  # a device function cannot be compiled without a GPU to ask its capability
_activated = _inlined(arithmetic.activated)


def product(type_name: str) -> Any:
    """A block is one tile for one hit, and its warps share the columns."""
    share = _inlined(arithmetic.row_share(type_name))

    def kernel(
        bytes_: Pointer,
        halves: Pointer,
        words: Pointer,
        floats: Pointer,
        numbers: Pointer,
        table: Pointer,
        request: Pointer,
        x: Pointer,
        out: Pointer,
        hits: int,
        role: int,
        first_slot: int,
        slot_bytes: int,
        matrix: int,
        tile_bytes: int,
        bias: int,
        columns: int,
        x_columns: int,
        activation: int,
        limit: float,
    ) -> None:
        sums = cuda.shared.array((WARPS, 32), np.float32)
        hit = cuda.blockIdx.x
        tile = cuda.blockIdx.y
        lane = cuda.threadIdx.x
        part = cuda.threadIdx.y
        slot = (np.int64(request[hits + HIT_WORDS * hit + HIT_SLOT]) - first_slot) * slot_bytes
        row = np.int64(hit if role == _DOWN else request[hits + HIT_WORDS * hit + HIT_TOKEN]) * x_columns
        start = slot + matrix + tile * tile_bytes
        sums[part, lane] = share(
            bytes_, halves, words, floats, numbers, table, x, row, start, columns, lane, part, WARPS
        )
        cuda.syncthreads()
        if part == 0:
            total = floats[(slot + bias) // 4 + 32 * tile + lane] if bias else np.float32(0)
            for other in range(WARPS):
                total += sums[other, lane]
            total = _activated(total, activation, np.float32(limit))
            at = (np.int64(hit) * cuda.gridDim.y + tile) * 32 + lane
            out[at] = total * out[at] if role == _UP else total

    return kernel


def weighted_sum(request: Pointer, weights: Pointer, rows: Pointer, out: Pointer, firsts: int, hits: int) -> None:
    """A block is 32 columns of one token. `weights` is the request seen as floats."""
    token = cuda.blockIdx.x
    width = 32 * cuda.gridDim.y
    column = 32 * cuda.blockIdx.y + cuda.threadIdx.x
    total = np.float32(0)
    for hit in range(request[firsts + token], request[firsts + token + 1]):
        total += weights[hits + HIT_WORDS * hit + HIT_WEIGHT] * rows[np.int64(hit) * width + column]
    out[np.int64(token) * width + column] = total
