"""What one GPU thread computes, as plain functions. A thread is one row of a tile, so a warp reads whole lines.

They read the layouts of `model.layouts` as host memory holds them, and multiply by float activations.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels.weights import code_books
from rigtune.engine.model.layouts import HALF_FIELD_BYTES, LAYOUTS, WORD_FIELD_BYTES, CodeLayout, FloatLayout
from rigtune.engine.plan.operands import Activation

Pointer = Any
# Where each starts in the table of numbers.
_HALVES = 0
_BRAIN_FLOATS = 2**16
_EXPONENTS = 2**17
_BOOK = 16  # follows the levels
_SILU = int(Activation.SILU)
_GELU = int(Activation.GELU)
_CAPPED_SWISH = int(Activation.CAPPED_SWISH)
_CLAMPED_PLUS_ONE = int(Activation.CLAMPED_PLUS_ONE)


def numbers() -> NDArray[np.float32]:
    """Every 16-bit float, brain float and exponent byte, since numba's simulator has none of these types."""
    bits = np.arange(2**16, dtype=np.uint32)
    exponents = (np.arange(256, dtype=np.uint32).clip(1) - 1) << 23
    with np.errstate(invalid="ignore"):
        halves = bits.astype(np.uint16).view(np.float16).astype(np.float32)
    return np.concatenate([halves, (bits << 16).view(np.float32), exponents.view(np.float32)])


def code_table(type_name: str) -> NDArray[np.uint32]:
    layout = LAYOUTS[type_name]
    levels = code_books.levels(type_name) if getattr(layout, "level_bits", 0) else range(_BOOK)
    return np.array([*levels, *(code_books.book(type_name) if getattr(layout, "index_bits", 0) else ())], np.uint32)


def activated(x: Any, activation: int, limit: Any) -> Any:
    if activation == _CLAMPED_PLUS_ONE:
        return (limit if x > limit else -limit if x < -limit else x) + np.float32(1)
    if activation == _SILU:
        argument = x
    elif activation == _GELU:
        argument = np.float32(math.sqrt(8 / math.pi)) * (x + np.float32(0.044715) * x * x * x)
    elif activation == _CAPPED_SWISH:
        x = limit if x > limit else x
        argument = np.float32(1.702) * x
    else:
        return x
    return x / (np.float32(1) + math.exp(-argument if argument > -80 else np.float32(80)))


def row_share(type_name: str) -> Callable[..., Any]:
    """Return the function that sums one row's products over every `parts`-th run of columns, from run `part` on.

    `bytes_`, `halves`, `words` and `floats` are one bank seen as each type, and `tile` is an offset in bytes.
    """
    layout = LAYOUTS[type_name]
    return _of_floats(layout) if isinstance(layout, FloatLayout) else _of_codes(layout)


def _of_floats(layout: FloatLayout) -> Callable[..., Any]:
    is_wide = layout.weight_bytes == 4
    start = _BRAIN_FLOATS if layout.brain_float else _HALVES

    def share(
        bytes_: Pointer,
        halves: Pointer,
        words: Pointer,
        floats: Pointer,
        numbers: Pointer,
        table: Pointer,
        x: Pointer,
        row: int,
        tile: int,
        columns: int,
        lane: int,
        part: int,
        parts: int,
    ) -> Any:
        total = np.float32(0)
        for column in range(part, columns, parts):
            at = column * 32 + lane
            weight = floats[tile // 4 + at] if is_wide else numbers[start + np.int32(halves[tile // 2 + at])]
            total += weight * x[row + column]
        return total

    return share


def _of_codes(layout: CodeLayout) -> Callable[..., Any]:
    # numba takes plain values from a closure as constants, and drops the branches that they rule out.
    sub_blocks = layout.sub_blocks_per_block
    block_bytes = layout.block_bytes
    header = layout.block_header_bytes
    sub_block_bytes = layout.sub_block_bytes
    groups = layout.groups_per_sub_block
    quads = layout.group_columns // 4
    factor_bytes = layout.group_factor_bytes
    factor_bits = layout.factor_bits
    odd = layout.odd_factors
    minimums = layout.minimums
    by_exponent = layout.exponent_scale
    unit = np.float32(layout.unit)
    zero = np.float32(layout.zero_code)
    has_levels = layout.level_bits > 0
    has_book = layout.index_bits > 0
    per_index = layout.index_columns // 4
    high_bits = layout.high_index_bits
    indices = layout.indices_offset
    highs = layout.high_bits_offset
    codes = layout.codes_offset
    low_width, high_width, *_ = (*layout.planes, 0, 0)
    low_place = 3 if has_book else 0

    def share(
        bytes_: Pointer,
        halves: Pointer,
        words: Pointer,
        floats: Pointer,
        numbers: Pointer,
        table: Pointer,
        x: Pointer,
        row: int,
        tile: int,
        columns: int,
        lane: int,
        part: int,
        parts: int,
    ) -> Any:
        total = np.float32(0)
        for run in range(part, columns // 32, parts):
            block = tile + run // sub_blocks * block_bytes
            sub_block = block + header + run % sub_blocks * sub_block_bytes
            for group in range(groups):
                dot = plain = np.float32(0)
                for quad in range(group * quads, (group + 1) * quads):
                    four = np.int64(0)
                    if has_book:
                        place = quad // per_index
                        index = np.int64(bytes_[sub_block + indices + place * 32 + lane])
                        if high_bits:
                            high = np.int64(bytes_[sub_block + highs + place * high_bits // 8 * 32 + lane])
                            index |= (high >> place * high_bits % 8 & (1 << high_bits) - 1) << 8
                        four = np.int64(table[_BOOK + index]) >> 4 * (quad % per_index) & 0x0F0F0F0F
                    for width, below in ((low_width, 0), (high_width, low_width)):
                        if width:
                            word = words[
                                (sub_block + codes + (below + quad * width // 8) * WORD_FIELD_BYTES) // 4 + lane
                            ]
                            bits = np.int64(word) >> quad * width % 8 & ((1 << width) - 1) * 0x01010101
                            four |= bits << (low_place + below)
                    for byte in range(4):
                        code = four >> 8 * byte & 255
                        activation = x[row + 32 * run + 4 * quad + byte]
                        dot += np.float32(np.int32(table[code]) if has_levels else np.int32(code)) * activation
                        plain += activation
                at = sub_block + group * factor_bytes
                factor = np.int64(1)
                minimum_factor = np.int64(1)
                if odd:
                    factor = (np.int64(bytes_[at + lane % 16]) >> lane // 16 * 4 & 15) * 2 + 1
                elif factor_bits == 4:
                    factor = np.int64(bytes_[at + lane]) & 15
                    minimum_factor = np.int64(bytes_[at + lane]) >> 4
                elif factor_bits == 8:
                    factor = (np.int64(bytes_[at + lane]) ^ 128) - 128
                    if minimums:
                        minimum_factor = np.int64(bytes_[at + 32 + lane])
                if by_exponent:
                    scale = numbers[_EXPONENTS + np.int64(bytes_[block + lane])]
                else:
                    scale = numbers[_HALVES + np.int64(halves[block // 2 + lane])]
                total += unit * scale * np.float32(factor) * (dot - zero * plain)
                if minimums:
                    minimum = numbers[_HALVES + np.int64(halves[(block + HALF_FIELD_BYTES) // 2 + lane])]
                    total -= minimum * np.float32(minimum_factor) * plain
        return total

    return share
