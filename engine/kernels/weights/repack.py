"""Turns rows as a GGUF file holds them into tiles, or one row into floats."""

from collections.abc import Callable

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I8, I16, I32, Int, Pointer, Value, each_byte, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.code_books import book, final_codes
from rigtune.engine.kernels.weights.strip import LOAD_BYTES, strip_at
from rigtune.engine.kernels.weights.unpackers import UNPACKERS, Unpacked
from rigtune.engine.model.header import TENSOR_TYPES
from rigtune.engine.model.layouts import (
    HALF_FIELD_BYTES,
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    SUB_BLOCK_COLUMNS,
    TILE_ROWS,
    CodeLayout,
    FloatLayout,
)

_FILE_BLOCK_BYTES = {name: block_bytes for name, _, block_bytes in TENSOR_TYPES.values()}


def repack(type_index: int) -> Callable[..., None]:
    def kernel(tiles: Address, rows: Address, row_count: int, columns: int) -> None:
        """Fill as many tiles as hold the file's rows."""
        _repack(type_index, tiles, rows, row_count, columns)

    return kernel


def expand(type_index: int) -> Callable[..., None]:
    def kernel(floats: Address, row: Address, columns: int) -> None:
        """Fill float32[columns] from a row of the file."""
        _expand(type_index, floats, row, columns)

    return kernel


@staged
def _repack(type_index: int, tiles: Pointer, rows: Pointer, row_count: Int, columns: Int) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    if isinstance(layout, FloatLayout):
        _repack_floats(layout, tiles, rows, row_count, columns)
        return
    blocks = columns // layout.block_columns
    file_bytes = _FILE_BLOCK_BYTES[name]
    with loop(row_count, TILE_ROWS) as first_row, loop(blocks) as index, loop(blocks.like(TILE_ROWS), LANES) as lane:
        block = tiles + (first_row // TILE_ROWS * blocks + index) * layout.block_bytes
        source = strip_at(rows + index * file_bytes, file_bytes, blocks * file_bytes, first_row + lane, row_count)
        for sub_block in range(layout.sub_blocks_per_block):
            _store_sub_block(layout, block, lane, sub_block, UNPACKERS[name](source, sub_block))


def _repack_floats(layout: FloatLayout, tiles: Pointer, rows: Pointer, row_count: Value, columns: Value) -> None:
    size = layout.weight_bytes
    element = I32 if size == FLOAT_BYTES else I16
    row_bytes = columns * size
    whole_loads_bytes = row_bytes // LOAD_BYTES * LOAD_BYTES
    with loop(row_count, TILE_ROWS) as first_row:
        tile = tiles + first_row * row_bytes
        with loop(whole_loads_bytes, LOAD_BYTES) as start, loop(columns.like(TILE_ROWS), LANES) as lane:
            source = strip_at(rows + start, LOAD_BYTES, row_bytes, first_row + lane, row_count)
            for offset in range(0, LOAD_BYTES, size):
                (tile + (start + offset) * TILE_ROWS + lane * size).store((source + offset).load(element))
        left = row_count - first_row
        with loop(row_bytes - whole_loads_bytes, size) as extra, loop(left.where(left < TILE_ROWS, TILE_ROWS)) as lane:
            start = whole_loads_bytes + extra
            weight = (rows + (first_row + lane) * row_bytes + start).load(element)
            (tile + start * TILE_ROWS + lane * size).store(weight)


def _store_sub_block(layout: CodeLayout, block: Pointer, lane: Value, sub_block_index: int, unpacked: Unpacked) -> None:
    """Write the strip of rows that starts at `lane`."""
    sub_block = block + (layout.block_header_bytes + sub_block_index * layout.sub_block_bytes)
    words: dict[int, Value] = {}
    for index, quad in enumerate(unpacked.quads):
        for offset, shift, width, place in layout.pieces(index):
            bits = ((quad >> place) & each_byte(2**width - 1)) << shift
            words[offset] = words[offset] | bits if offset in words else bits
    for offset, word in words.items():
        (sub_block + offset + lane * 4).store(word)
    high_fields: dict[int, Value] = {}
    for place, entry in enumerate(unpacked.indices):
        (sub_block + (layout.indices_offset + place * TILE_ROWS) + lane).store(entry.convert("trunc", I8))
        field, shift = divmod(place * layout.high_index_bits, 8)
        high_fields[field] = (entry >> 8 << shift) | high_fields.get(field, 0)
    if layout.high_index_bits:
        for field, bits in high_fields.items():
            (sub_block + (layout.high_bits_offset + field * TILE_ROWS) + lane).store(bits.convert("trunc", I8))
    for group, factors in enumerate(unpacked.factors):
        at = sub_block + group * layout.group_factor_bytes
        if layout.odd_factors:
            nibble = factors[0] >> 1
            pair = at + lane % 16
            pair.store(nibble.where(lane < 16, pair.load(I8, LANES) | (nibble << 4)))
            continue
        for index, byte in enumerate([factors[0] | (factors[1] << 4)] if layout.factor_bits == 4 else factors):
            (at + index * TILE_ROWS + lane).store(byte)
    if sub_block_index == 0:
        for index, scale in enumerate(unpacked.scales):
            (block + index * HALF_FIELD_BYTES + lane * (1 if layout.exponent_scale else 2)).store(scale)


@staged
def _expand(type_index: int, floats: Pointer, row: Pointer, columns: Int) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    if isinstance(layout, FloatLayout):
        with loop(columns) as column:
            (floats + column * FLOAT_BYTES).store(simd.load_floats(layout, row + column * layout.weight_bytes))
        return
    with loop(columns // layout.block_columns) as block:
        for sub_block in range(layout.sub_blocks_per_block):
            unpacked = UNPACKERS[name](row + block * _FILE_BLOCK_BYTES[name], sub_block)
            entries = [TARGET.gather(book(name), index) for index in unpacked.indices]
            for index in range(QUADS_PER_SUB_BLOCK):
                entry = entries[4 * index // layout.index_columns] if entries else None
                quad = final_codes(name, unpacked.quads[index] if layout.planes else None, entry, index)
                terms = list(map(simd.from_exponents if layout.exponent_scale else simd.from_halves, unpacked.scales))
                if unpacked.factors:
                    factors = unpacked.factors[4 * index // layout.group_columns]
                    terms = [term * factor.convert("sitofp", F32) for term, factor in zip(terms, factors, strict=True)]
                codes = quad.spread(1).bits_as(I8).convert("uitofp", F32) - float(layout.zero_code)
                weights = codes * float(layout.unit) * terms[0]
                column = block * layout.block_columns + (sub_block * SUB_BLOCK_COLUMNS + 4 * index)
                (floats + column * FLOAT_BYTES).store(weights - terms[1] if layout.minimums else weights)
