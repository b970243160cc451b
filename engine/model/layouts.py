"""How weights lie in memory. Every GGUF type is repacked, without loss, into one of these layouts.

A matrix is a run of tiles of 32 rows, and each field of a tile holds one value per row, so that a vector lane is an
output row and no sum runs across lanes. A float tile is its columns in order. A quantised tile is a run of blocks:

    block:      scale (f16, f32, or an exponent byte), [minimum (f16)], then one sub-block per 32 columns
    sub-block:  [factors], [runs of indices, of all 32 rows' bits end to end], then the codes in bit planes

    weight = unit * scale * scale factor * (code - zero code) - minimum * minimum factor

Four neighbouring columns of a row make a quad, which a lane holds as four bytes. A plane of w bits packs 8 / w quads
into each 32-bit word. Some types take a code's low bits from a book, at an index for every 4 or 8 columns, and some
then look the code up among up to 32 levels, which a bit of the group's factor may lift.
"""

from dataclasses import dataclass, replace
from functools import partial

from rigtune.engine.base.units import ceil_div
from rigtune.engine.plan.tensor import Tensor

TILE_ROWS = 32
SUB_BLOCK_COLUMNS = 32
QUADS_PER_SUB_BLOCK = SUB_BLOCK_COLUMNS // 4
HALF_FIELD_BYTES = 2 * TILE_ROWS
WORD_FIELD_BYTES = 4 * TILE_ROWS

# 32 quantised activations start with their int8 codes. These are the offsets in bytes of the floats that follow.
CODES_SCALE = 32
CODES_SUM = 36  # minus the sum of the activations
CODES_HALF_SUMS = 40  # the same for the first 16, then for the last
CODES_BYTES = 48


@dataclass(frozen=True)
class FloatLayout:
    weight_bytes: int
    brain_float: bool = False

    def tile_bytes(self, columns: int) -> int:
        return columns * TILE_ROWS * self.weight_bytes


@dataclass(frozen=True)
class CodeLayout:
    planes: tuple[int, ...]  # the width in bits of each plane of a code, from its low bits up
    zero_code: float = 0
    minimums: bool = False
    block_columns: int = 32  # columns that share a scale and a minimum
    group_columns: int = 32  # columns that share their factors
    factor_bits: int = 0  # 8: a signed byte each; 4: two rows share a byte, or a group's two factors do; 0: none
    odd_factors: bool = False  # a factor f is stored as f // 2
    lift: int = 0  # is added to a group's levels if the low bit of its factor's byte is set. The factor is the rest
    unit: float = 1.0
    exponent_scale: bool = False  # the scale is 2 ** (byte - 128)
    float_scale: bool = False  # the scale has 32 bits
    level_bits: int = 0  # the width of a code once it is looked up
    index_bits: int = 0  # the room for an index. It is even, so that those of four rows fill whole bytes
    index_columns: int = 8

    @property
    def code_bits(self) -> int:
        return self.level_bits or (4 if self.index_bits else sum(self.planes))

    @property
    def rows_share_factor_bytes(self) -> bool:
        """Whether rows 16 apart have a nibble each."""
        return self.factor_bits == 4 and not self.minimums

    @property
    def indices_per_sub_block(self) -> int:
        return SUB_BLOCK_COLUMNS // self.index_columns if self.index_bits else 0

    @property
    def index_run_bytes(self) -> int:
        return TILE_ROWS * self.index_bits // 8

    @property
    def groups_per_sub_block(self) -> int:
        return SUB_BLOCK_COLUMNS // self.group_columns

    @property
    def sub_blocks_per_block(self) -> int:
        return self.block_columns // SUB_BLOCK_COLUMNS

    @property
    def _fields_per_scale(self) -> int:
        """A scale, and each of its factors, may have a minimum's beside it."""
        return 2 if self.minimums else 1

    @property
    def scale_bytes(self) -> int:
        if self.exponent_scale:
            return 1
        return 4 if self.float_scale else 2

    @property
    def block_header_bytes(self) -> int:
        return TILE_ROWS * self.scale_bytes * self._fields_per_scale

    @property
    def group_factor_bytes(self) -> int:
        return TILE_ROWS * self.factor_bits * self._fields_per_scale // 8

    @property
    def indices_offset(self) -> int:
        return self.groups_per_sub_block * self.group_factor_bytes

    @property
    def codes_offset(self) -> int:
        return self.indices_offset + self.indices_per_sub_block * self.index_run_bytes

    @property
    def sub_block_bytes(self) -> int:
        return self.codes_offset + sum(self.planes) * WORD_FIELD_BYTES

    @property
    def block_bytes(self) -> int:
        return self.block_header_bytes + self.sub_blocks_per_block * self.sub_block_bytes

    def tile_bytes(self, columns: int) -> int:
        return columns // self.block_columns * self.block_bytes

    def pieces(self, quad: int) -> list[tuple[int, int, int, int]]:
        """Return, per plane, a quad's offset in the sub-block, shift in the word, width, place in the code."""
        pieces = []
        book_bits = 3 if self.index_bits else 0  # the low bits of a code, which come from the book
        earlier_bits = 0  # in the planes before this one
        for width in self.planes:
            word, place = divmod(quad, 8 // width)
            offset = self.codes_offset + (earlier_bits + word) * WORD_FIELD_BYTES
            pieces.append((offset, place * width, width, book_bits + earlier_bits))
            earlier_bits += width
        return pieces


Layout = FloatLayout | CodeLayout

_with_book = partial(CodeLayout, block_columns=256, factor_bits=8)
_IQ2 = _with_book((1,), zero_code=43, unit=1 / 8, level_bits=7, index_bits=8)
_IQ1 = _with_book((), zero_code=4.5, unit=1 / 4, index_bits=12)
_lifted = partial(CodeLayout, block_columns=256, group_columns=16, factor_bits=8)
_IQ2_K = _lifted((2,), zero_code=31, level_bits=6, lift=5)
_IQ4_K = _lifted((4,), zero_code=128, level_bits=8, lift=4)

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
    "MXFP4": CodeLayout((4,), zero_code=12, exponent_scale=True, level_bits=5),
    "IQ4_NL": CodeLayout((4,), zero_code=128, level_bits=8),
    "IQ4_XS": CodeLayout((4,), zero_code=128, block_columns=256, factor_bits=8, level_bits=8),
    # The one book that can be unpacked for less than a quarter more memory.
    "IQ3_S": CodeLayout((4,), zero_code=7.5, unit=2, block_columns=256, factor_bits=4, odd_factors=True),
    "IQ3_XXS": _with_book((1,), zero_code=62, unit=1 / 4, level_bits=7, index_bits=8, index_columns=4),
    "IQ2_XXS": _IQ2,
    "IQ2_XS": replace(_IQ2, index_bits=10, group_columns=16),
    "IQ2_S": replace(_IQ2, index_bits=10, group_columns=16),
    "IQ1_S": _IQ1,
    "IQ1_M": replace(_IQ1, group_columns=16),
    # ik_llama.cpp's. Where a whole row has one scale, each of its blocks gets a copy.
    "IQ2_K": _IQ2_K,
    "IQ2_KS": replace(_IQ2_K, group_columns=32),
    "IQ3_K": _lifted((2, 1), zero_code=63, level_bits=7, lift=4),
    "IQ4_K": _IQ4_K,
    "IQ4_KS": replace(_IQ4_K, group_columns=32, odd_factors=True, float_scale=True),
    "IQ5_K": _lifted((4, 1), zero_code=128, level_bits=8, lift=2),
}


def tile_count(matrix: Tensor) -> int:
    """Tiles in one expert of a matrix. Rows past the last are zero."""
    return ceil_div(matrix.rows, TILE_ROWS)


def tile_bytes(matrix: Tensor) -> int:
    return LAYOUTS[matrix.type].tile_bytes(matrix.columns)


def repacked_bytes(matrix: Tensor) -> int:
    return matrix.experts * tile_count(matrix) * tile_bytes(matrix)
