"""How weights lie in memory. Every GGUF type is repacked, without loss, into one of these layouts.

A matrix is a run of tiles of 32 rows, and each field of a tile holds one value per row, so that a vector lane is an
output row and no sum runs across lanes. A float tile is its columns in order. A quantised tile is a run of blocks:

    block:  scale (f16), [minimum (f16)], then one step per 32 columns
    step:   [factors (bytes)], then the codes in bit planes

    weight = scale * scale factor * (code - zero code) - minimum * minimum factor

Four neighbouring columns of a row make a quad, which a lane holds as four bytes. A plane of w bits packs 8 / w quads
into each 32-bit word.
"""

from dataclasses import dataclass

from rigtune.engine.tensor import Tensor
from rigtune.engine.units import ceil_div

TILE_ROWS = 32
STEP_COLUMNS = 32
QUADS_PER_STEP = STEP_COLUMNS // 4
HALF_FIELD_BYTES = 2 * TILE_ROWS
WORD_FIELD_BYTES = 4 * TILE_ROWS


@dataclass(frozen=True)
class FloatLayout:
    weight_bytes: int
    brain_float: bool = False

    def tile_bytes(self, columns: int) -> int:
        return columns * TILE_ROWS * self.weight_bytes


@dataclass(frozen=True)
class CodeLayout:
    planes: tuple[int, ...]  # the width in bits of each plane of a code, from its low bits up
    zero_code: int = 0
    minimums: bool = False
    block_columns: int = 32  # columns that share a scale and a minimum
    group_columns: int = 32  # columns that share their factors
    factor_bits: int = 0  # 8: a signed byte each; 4: both factors of a group in one byte; 0: none

    @property
    def code_bits(self) -> int:
        return sum(self.planes)

    @property
    def groups_per_step(self) -> int:
        return STEP_COLUMNS // self.group_columns

    @property
    def steps_per_block(self) -> int:
        return self.block_columns // STEP_COLUMNS

    @property
    def block_header_bytes(self) -> int:
        return HALF_FIELD_BYTES * (1 + self.minimums)

    @property
    def group_factor_bytes(self) -> int:
        return TILE_ROWS * self.factor_bits * (1 + self.minimums) // 8

    @property
    def codes_offset(self) -> int:
        return self.groups_per_step * self.group_factor_bytes

    @property
    def step_bytes(self) -> int:
        return self.codes_offset + self.code_bits * WORD_FIELD_BYTES

    @property
    def block_bytes(self) -> int:
        return self.block_header_bytes + self.steps_per_block * self.step_bytes

    def tile_bytes(self, columns: int) -> int:
        return columns // self.block_columns * self.block_bytes

    def pieces(self, quad: int) -> list[tuple[int, int, int, int]]:
        """Return, per plane, a quad's offset in the step, shift in the word, width, place in the code."""
        pieces, place = [], 0
        for width in self.planes:
            word, slot = divmod(quad, 8 // width)
            pieces.append((self.codes_offset + (place + word) * WORD_FIELD_BYTES, slot * width, width, place))
            place += width
        return pieces


Layout = FloatLayout | CodeLayout

LAYOUTS: dict[str, Layout] = {
    "F32": FloatLayout(4),
    "F16": FloatLayout(2),
    "BF16": FloatLayout(2, brain_float=True),
    "Q4_0": CodeLayout((4,), zero_code=8),
    "Q4_1": CodeLayout((4,), minimums=True),
    "Q5_0": CodeLayout((4, 1), zero_code=16),
    "Q5_1": CodeLayout((4, 1), minimums=True),
    "Q8_0": CodeLayout((8,), zero_code=128),
    "Q2_K": CodeLayout((2,), minimums=True, block_columns=256, group_columns=16, factor_bits=4),
    "Q3_K": CodeLayout((2, 1), zero_code=4, block_columns=256, group_columns=16, factor_bits=8),
    "Q4_K": CodeLayout((4,), minimums=True, block_columns=256, factor_bits=8),
    "Q5_K": CodeLayout((4, 1), minimums=True, block_columns=256, factor_bits=8),
    "Q6_K": CodeLayout((4, 2), zero_code=32, block_columns=256, group_columns=16, factor_bits=8),
}


def tile_count(matrix: Tensor) -> int:
    """Tiles in one expert of a matrix. Rows past the last are zero."""
    return ceil_div(matrix.rows, TILE_ROWS)


def tile_bytes(matrix: Tensor) -> int:
    return LAYOUTS[matrix.type].tile_bytes(matrix.columns)


def repacked_bytes(matrix: Tensor) -> int:
    return matrix.experts * tile_count(matrix) * tile_bytes(matrix)
