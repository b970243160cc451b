"""The one matrix product: a tile of 32 rows times any number of activation rows, for every layout.

A strip is the rows of a tile that one register holds, and is named by its first row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES, INT_BYTES, Address
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Int,
    Pointer,
    Value,
    Variable,
    constant,
    each_byte,
    loop,
    staged,
)
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.code_books import book, final_codes
from rigtune.engine.model.layouts import (
    CODES_BYTES,
    CODES_HALF_SUMS,
    CODES_SCALE,
    CODES_SUM,
    HALF_FIELD_BYTES,
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    TILE_ROWS,
    CodeLayout,
    FloatLayout,
)

_QUAD_BYTES = 4


def tile_product(type_index: int, l1_ahead_bytes: int, l2_ahead_bytes: int, paced: int) -> Callable[..., None]:
    def kernel(tile: Address, columns: int, inputs: Address, count: int, out: Address, out_stride_bytes: int) -> None:
        """`inputs` is Address[count], of rows of floats or of codes. Each gives float32[32], at `out` and on."""
        _multiply(
            type_index, l1_ahead_bytes, l2_ahead_bytes, paced, tile, columns, inputs, count, out, out_stride_bytes
        )

    return kernel


@dataclass(frozen=True)
class _Pass:
    """One pass along a tile's columns, for as many tokens and strips as the registers hold."""

    tile: Pointer
    columns: Value
    prefetch: Prefetch
    sources: list[Pointer]  # [token]
    strips: list[Value]
    totals: list[list[Variable]]  # [token][strip]


@staged
def _multiply(
    type_index: int,
    l1_ahead_bytes: int,
    l2_ahead_bytes: int,
    paced: int,
    tile: Pointer,
    columns: Int,
    inputs: Pointer,
    count: Int,
    out: Pointer,
    out_stride_bytes: Int,
) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    prefetch = Prefetch(l1_ahead_bytes, l2_ahead_bytes, bool(paced))
    registers = 1 if isinstance(layout, FloatLayout) else TARGET.dot_product_registers(layout.code_bits)
    tokens = TARGET.tokens
    done = count.like(0)
    while tokens:  # as many tokens at once as fit in registers, then the remainder in halves
        rows = min(TILE_ROWS, LANES * TARGET.accumulators // (tokens * registers))
        covered = (count - done) // tokens * tokens
        with loop(covered, tokens) as first_token, loop(count.like(TILE_ROWS), rows) as first_row:
            indices = [done + first_token + token for token in range(tokens)]
            sources = [Pointer.at((inputs + index * INT_BYTES).load(I64)) for index in indices]
            strips = [first_row + row for row in range(0, rows, LANES)]
            totals = [[Variable(constant(tile, F32, 0.0, LANES)) for _ in strips] for _ in sources]
            work = _Pass(tile, columns, prefetch, sources, strips, totals)
            if isinstance(layout, FloatLayout):
                _sum_floats(layout, work)
            else:
                _sum_codes(name, layout, work)
            for index, token_totals in zip(indices, totals, strict=True):
                for strip, total in zip(strips, token_totals, strict=True):
                    (out + index * out_stride_bytes + strip * FLOAT_BYTES).store(total.value)
        done += covered
        tokens //= 2


def _sum_floats(layout: FloatLayout, work: _Pass) -> None:
    column_bytes = layout.tile_bytes(1)
    with loop(work.columns) as column:
        start = work.tile + column * column_bytes
        work.prefetch.ahead_of(start, column_bytes)
        weights = [simd.load_floats(layout, start + strip * layout.weight_bytes, LANES) for strip in work.strips]
        for source, token_totals in zip(work.sources, work.totals, strict=True):
            activation = (source + column * FLOAT_BYTES).load(F32)
            for weight, total in zip(weights, token_totals, strict=True):
                total.value = simd.fma(weight, activation, total.value)


def _sum_codes(name: str, layout: CodeLayout, work: _Pass) -> None:
    with loop(work.columns // layout.block_columns) as block_index:
        block = work.tile + block_index * layout.block_bytes
        work.prefetch.ahead_of(block, layout.block_header_bytes)
        with loop(work.columns.like(layout.sub_blocks_per_block)) as sub_block_index:
            sub_block = block + layout.block_header_bytes + sub_block_index * layout.sub_block_bytes
            offset = (block_index * layout.sub_blocks_per_block + sub_block_index) * CODES_BYTES
            activations = [source + offset for source in work.sources]
            for group in range(layout.groups_per_sub_block):
                _sum_group(name, layout, work, block, sub_block, group, activations)


def _sum_group(
    name: str,
    layout: CodeLayout,
    work: _Pass,
    block: Pointer,
    sub_block: Pointer,
    group: int,
    activations: list[Pointer],
) -> None:
    """Sum the products of a group's codes as integers, and then apply its scales once."""
    zeros = constant(sub_block, I32, 0, LANES)
    dots = [[TARGET.dot_product(zeros, layout.code_bits) for _ in work.strips] for _ in activations]
    quads_per_group = layout.group_columns // 4
    for quad in range(group * quads_per_group, (group + 1) * quads_per_group):
        work.prefetch.ahead_of(sub_block, layout.sub_block_bytes, quad, QUADS_PER_SUB_BLOCK)
        if 4 * quad % layout.index_columns == 0:
            entries = [_load_book_entry(name, layout, sub_block, strip, quad) for strip in work.strips]
        codes = [
            final_codes(name, _load_planes(layout, sub_block + strip * _QUAD_BYTES, quad), entry, quad)
            for strip, entry in zip(work.strips, entries, strict=True)
        ]
        for token_codes, token_dots in zip(activations, dots, strict=True):
            in_every_lane = (token_codes + _QUAD_BYTES * quad).load(I32).spread(LANES)
            for strip_codes, dot in zip(codes, token_dots, strict=True):
                dot.add(strip_codes, in_every_lane)

    factors = sub_block + group * layout.group_factor_bytes
    scales = [_load_scales(layout, block, factors, strip) for strip in work.strips]
    sum_offset = CODES_SUM if layout.groups_per_sub_block == 1 else CODES_HALF_SUMS + FLOAT_BYTES * group
    for token_codes, token_dots, token_totals in zip(activations, dots, work.totals, strict=True):
        activation_scale = (token_codes + CODES_SCALE).load(F32)
        minus_sum = (token_codes + sum_offset).load(F32)
        for (scale, minimum), dot, total in zip(scales, token_dots, token_totals, strict=True):
            scaled = dot.total().convert("sitofp", F32) * activation_scale
            total.value = simd.fma(scaled, scale, simd.fma(minimum, minus_sum, total.value))


def _load_bytes(field: Pointer) -> Value:
    return field.load(I8, LANES).convert("zext", I32)


def _load_book_entry(name: str, layout: CodeLayout, sub_block: Pointer, strip: Value, quad: int) -> Value | None:
    if not layout.index_bits:
        return None
    place = 4 * quad // layout.index_columns
    index = _load_bytes(sub_block + (layout.indices_offset + place * TILE_ROWS) + strip)
    if width := layout.high_index_bits:
        field, shift = divmod(place * width, 8)
        high = _load_bytes(sub_block + (layout.high_bits_offset + field * TILE_ROWS) + strip)
        index |= (high << (8 - shift)) & ((2**width - 1) << 8)
    return TARGET.gather(book(name), index)


def _load_planes(layout: CodeLayout, sub_block: Pointer, quad: int) -> Value | None:
    def piece(offset: int, shift: int, width: int, place: int) -> Value:
        word = (sub_block + offset).load(I32, LANES)
        moved = word >> (shift - place) if shift >= place else word << (place - shift)
        return moved & each_byte((2**width - 1) << place)

    return reduce(or_, (piece(*where) for where in layout.pieces(quad))) if layout.planes else None


def _load_scales(layout: CodeLayout, block: Pointer, factors: Pointer, strip: Value) -> tuple[Value, Value]:
    """Return scale and minimum such that a weight of this group is scale * code - minimum."""

    def factor(index: int) -> Value | float:
        if layout.factor_bits == 8:
            return (factors + strip + index * TILE_ROWS).load(I8, LANES).convert("sext", I32).convert("sitofp", F32)
        if layout.odd_factors:
            shift = (strip // 16 * 4).convert("trunc", I32)
            halved = (_load_bytes(factors + strip % 16) >> shift) & 15
            return ((halved << 1) | 1).convert("sitofp", F32)
        if layout.factor_bits == 4:
            return ((_load_bytes(factors + strip) >> 4 * index) & 15).convert("sitofp", F32)
        return 1.0

    if layout.exponent_scale:
        scale = simd.from_exponents((block + strip).load(I8, LANES))
    else:
        scale = simd.from_halves((block + strip * HALF_BYTES).load(I16, LANES)) * factor(0) * float(layout.unit)
    if layout.minimums:
        return scale, simd.from_halves((block + HALF_FIELD_BYTES + strip * HALF_BYTES).load(I16, LANES)) * factor(1)
    return scale, scale * float(layout.zero_code)
