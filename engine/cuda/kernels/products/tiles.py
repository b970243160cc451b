"""Reads a tile of any layout, a row to a lane, so that each load of a warp is one run of neighbouring bytes."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from rigtune.engine.cuda.staging.values import F16, F32, I8, I16, I32, Pointer, Value
from rigtune.engine.kernels.weights.code_books import book, levels
from rigtune.engine.model.layouts import (
    HALF_FIELD_BYTES,
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    TILE_ROWS,
    CodeLayout,
    FloatLayout,
)

_EACH_BYTE = 0x01010101


@dataclass(frozen=True)
class Group:
    """Columns that share their factors. A weight is scale * code - minimum."""

    first_quad: int  # within the sub-block
    quads: list[Value]  # words of four unsigned codes
    scale: Value
    minimum: Value


def read_float(layout: FloatLayout, tile: Pointer, column: Value) -> Value:
    at = tile + column * layout.tile_bytes(1) + column.warp.lane * layout.weight_bytes
    if layout.weight_bytes == 4:
        return at.load(F32)
    if layout.brain_float:
        return (at.load(I16).convert("zext", I32) << 16).convert("bitcast", F32)
    return at.load(F16).as_float


def read_sub_block(weight_type: str, tile: Pointer, index: Value) -> list[Group]:
    layout = LAYOUTS[weight_type]
    assert isinstance(layout, CodeLayout)
    block = tile + index // layout.sub_blocks_per_block * layout.block_bytes
    sub_block = block + (index % layout.sub_blocks_per_block * layout.sub_block_bytes + layout.block_header_bytes)
    quads = [_read_quad(weight_type, layout, sub_block, quad) for quad in range(QUADS_PER_SUB_BLOCK)]
    quads_per_group = layout.group_columns // 4
    groups = []
    for group in range(layout.groups_per_sub_block):
        first = group * quads_per_group
        scale, minimum = _read_scales(layout, block, sub_block + group * layout.group_factor_bytes)
        groups.append(Group(first, quads[first : first + quads_per_group], scale, minimum))
    return groups


def _own_byte(field: Pointer) -> Value:
    return (field + field.address.warp.lane).load(I8).convert("zext", I32)


def _own_half(field: Pointer) -> Value:
    return (field + field.address.warp.lane * 2).load(F16).as_float


def _read_quad(weight_type: str, layout: CodeLayout, sub_block: Pointer, quad: int) -> Value:
    """Quads that share a word each ask for it, and the compiler keeps one load."""
    lane = sub_block.address.warp.lane
    parts = []
    for offset, shift, width, place in layout.pieces(quad):
        word = (sub_block + lane * 4 + offset).load(I32)
        moved = word >> (shift - place) if shift >= place else word << (place - shift)
        parts.append(moved & _EACH_BYTE * ((2**width - 1) << place))
    if layout.index_bits:
        parts.append(_read_book(weight_type, layout, sub_block, quad))
    codes = reduce(or_, parts)
    if layout.level_bits:
        codes = _look_up_levels(levels(weight_type), codes)
    if layout.lift:
        factor_byte = _own_byte(sub_block + 4 * quad // layout.group_columns * layout.group_factor_bytes)
        codes += (factor_byte & 1) * (_EACH_BYTE * layout.lift)
    return codes


def _read_book(weight_type: str, layout: CodeLayout, sub_block: Pointer, quad: int) -> Value:
    place = 4 * quad // layout.index_columns
    first_bit = sub_block.address.warp.lane * layout.index_bits
    at = sub_block + first_bit // 8 + (layout.indices_offset + place * layout.index_run_bytes)
    index = at.load(I8).convert("zext", I32)
    if layout.index_bits > 8:
        index |= (at + 1).load(I8).convert("zext", I32) << 8
        index = (index >> first_bit % 8) & (2**layout.index_bits - 1)
    entry = index.warp.look_up(book(weight_type), index)
    if layout.index_columns == 4:
        return entry
    return (entry >> 4 * (quad % 2)) & _EACH_BYTE * 15


def _look_up_levels(table: tuple[int, ...], codes: Value) -> Value:
    """Replace each byte by one of 16 or 32 levels: pick from both halves of the table, and then between them."""
    warp = codes.warp
    if len(table) == 32:
        low, high = (_look_up_levels(half, codes & _EACH_BYTE * 15) for half in (table[:16], table[16:]))
        return low ^ ((low ^ high) & ((codes >> 4) & _EACH_BYTE) * 255)
    words = [warp.integer(int.from_bytes(bytes(table[first : first + 4]), "little")) for first in range(0, 16, 4)]
    pairs = codes | (codes >> 4)
    nibbles = (pairs & 0xFF) | ((pairs >> 8) & 0xFF00)
    low = warp.pick_bytes(words[0], words[1], nibbles & 0x7777)
    high = warp.pick_bytes(words[2], words[3], nibbles & 0x7777)
    return warp.pick_bytes(low, high, ((nibbles >> 1) & 0x4444) | 0x3210)


def _read_scales(layout: CodeLayout, block: Pointer, factors: Pointer) -> tuple[Value, Value]:
    lane = block.address.warp.lane

    def factor(index: int) -> Value | float:
        if layout.lift:
            byte = (factors + lane).load(I8).convert("sext", I32)
            return (byte | 1).as_float if layout.odd_factors else (byte & -2).as_float * 0.5
        if layout.factor_bits == 8:
            return (factors + lane + index * TILE_ROWS).load(I8).convert("sext", I32).as_float
        if layout.rows_share_factor_bytes:
            pair = (factors + lane % 16).load(I8).convert("zext", I32)
            return (((pair >> lane // 16 * 4) & 15) * 2 + 1).as_float
        if layout.factor_bits == 4:
            return ((_own_byte(factors) >> 4 * index) & 15).as_float
        return 1.0

    if layout.exponent_scale:
        scale = ((_own_byte(block).at_least(1) - 1) << 23).convert("bitcast", F32)
    elif layout.float_scale:
        scale = (block + lane * 4).load(F32) * factor(0)
    else:
        scale = _own_half(block) * factor(0) * float(layout.unit)
    if layout.minimums:
        return scale, _own_half(block + HALF_FIELD_BYTES) * factor(1)
    return scale, scale * float(layout.zero_code)
