"""The tables behind the types whose codes are not evenly spaced. Their values come from the gguf package."""

from functools import cache
from typing import Any

import gguf.quants
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels.codegen.staging import Value, each_byte
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.model.layouts import LAYOUTS, CodeLayout

_SHIFT = 0.125  # that IQ1 adds to its weights, or takes from them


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
    if _layout(name).index_bits:  # a code is the rank of a magnitude, under a sign bit
        magnitudes = np.resize(np.unique(_grid(name)), 8)
        values = [*magnitudes, *-magnitudes]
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
    return TARGET.look_up(levels(name), stored) if layout.level_bits else stored
