"""The tables behind the types whose codes are not evenly spaced. Most come from the gguf package."""

from functools import cache
from typing import Any

import gguf.quants
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels.codegen.staging import I8, I32, Value, each_byte
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.model.layouts import LAYOUTS, CodeLayout

_SHIFT = 0.125  # that IQ1 adds to its weights, or takes from them
# The package lacks ik_llama.cpp's types. Those of four bits have IQ4_NL's levels.
_TWO_BIT_LEVELS = (-31, -13, 1, 17)
_NEGATIVE_FIVE_BIT_LEVELS = (-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6, -1)
_IK_LEVELS = {
    "IQ2_K": _TWO_BIT_LEVELS,
    "IQ2_KS": _TWO_BIT_LEVELS,
    "IQ3_K": (-63, -40, -23, -10, 1, 13, 28, 47),
    "IQ5_K": (*_NEGATIVE_FIVE_BIT_LEVELS, 5, 11, 17, 23, 29, 36, 43, 51, 59, 68, 77, 87, 97, 109, 121),
}


def _layout(name: str) -> CodeLayout:
    layout = LAYOUTS[name]
    assert isinstance(layout, CodeLayout)
    return layout


def _grid(name: str) -> NDArray[np.float32]:
    kind = getattr(gguf.quants, "IQ1_S" if name == "IQ1_M" else name)
    kind.init_grid()
    return np.asarray(kind.grid[0, 0])


@cache
def book(name: str) -> tuple[int, ...]:
    """A word for each entry. Its low nibbles are one quad and its high nibbles the next."""
    grid = _grid(name)
    nibbles: NDArray[Any]
    if name.startswith("IQ1"):  # the index's top bit gives the shift its sign
        nibbles = np.concatenate([grid + _SHIFT, grid - _SHIFT]) / _layout(name).unit + _layout(name).zero_code
    else:
        nibbles = np.searchsorted(np.unique(grid), grid)
    quads = nibbles.astype(np.uint8).view("<u4")
    return tuple((quads[:, 0] | quads[:, 1] << 4 if quads.shape[1] == 2 else quads[:, 0]).tolist())


@cache
def levels(name: str) -> tuple[int, ...]:
    """There are 16, or 32. Fewer are repeated."""
    if _layout(name).index_bits:  # a code is the rank of a magnitude, under a sign bit
        magnitudes = np.resize(np.unique(_grid(name)), 8)
        values = [*magnitudes, *-magnitudes]
    elif name in _IK_LEVELS:
        values = list(np.resize(_IK_LEVELS[name], max(16, len(_IK_LEVELS[name]))))
    else:
        values = list((gguf.quants.MXFP4 if name == "MXFP4" else gguf.quants.IQ4_NL).kvalues)
    return tuple(int(value + _layout(name).zero_code) for value in values)


def final_codes(name: str, stored: Value | None, entry: Value | None, quad: int) -> Value:
    """Join a quad's stored bits to its entry in the book, and give the codes that products are made of."""
    layout = _layout(name)
    if entry is not None:
        if layout.index_columns == 8:
            entry = (entry >> 4 * (quad % 2)) & each_byte(15)
        stored = entry if stored is None else stored | entry
    assert stored is not None
    return _look_up(levels(name), stored) if layout.level_bits else stored


def lifted(layout: CodeLayout, codes: Value, factor_byte: Value) -> Value:
    """Raise the levels of the rows whose group asks for it. The byte is widened to 32 bits."""
    return codes + codes.like(0).where((factor_byte & 1) < 1, each_byte(layout.lift))


def signed_factor(layout: CodeLayout, byte: Value) -> Value:
    """The factor that a whole byte holds, in 32 bits."""
    factor = byte.convert("sext", I32)
    if layout.lift:
        factor = factor.shift_signed(1)
    return (factor << 1) | 1 if layout.lift and layout.odd_factors else factor


def _look_up(table: tuple[int, ...], codes: Value) -> Value:
    if len(table) == 16:
        return TARGET.look_up(table, codes)
    low, high = (TARGET.look_up(half, codes & each_byte(15)) for half in (table[:16], table[16:]))
    if not codes.lanes:
        return low ^ ((low ^ high) & ((codes >> 4) & each_byte(1)) * 255)
    return low.bits_as(I8).where(codes.bits_as(I8) < 16, high.bits_as(I8)).bits_as(I32)
