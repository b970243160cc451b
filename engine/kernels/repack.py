"""Turns rows as a GGUF file holds them into tiles, or one row into floats."""

from collections.abc import Callable

from rigtune.engine.kernels import simd
from rigtune.engine.kernels.code_books import book, final_codes
from rigtune.engine.kernels.staging import F32, I8, I16, I32, Int, Pointer, Value, loop, staged
from rigtune.engine.kernels.unpackers import UNPACKERS, Unpacked
from rigtune.engine.model.header import TENSOR_TYPES
from rigtune.engine.model.layouts import (
    HALF_FIELD_BYTES,
    LAYOUTS,
    QUADS_PER_STEP,
    STEP_COLUMNS,
    TILE_ROWS,
    CodeLayout,
    FloatLayout,
)

_FILE_BLOCK_BYTES = {name: block_bytes for name, _, block_bytes in TENSOR_TYPES.values()}


def repack(type_index: int) -> Callable[..., None]:
    def kernel(tiles: int, rows: int, row_count: int, columns: int) -> None:
        _repack(type_index, tiles, rows, row_count, columns)

    return kernel


def expand(type_index: int) -> Callable[..., None]:
    def kernel(floats: int, row: int, columns: int) -> None:
        _expand(type_index, floats, row, columns)

    return kernel


@staged
def _repack(type_index: int, tiles: Pointer, rows: Pointer, row_count: Int, columns: Int) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    if isinstance(layout, FloatLayout):
        blocks, block_bytes = columns, layout.tile_bytes(1)
    else:
        blocks, block_bytes = columns // layout.block_columns, layout.block_bytes
    with loop(row_count, TILE_ROWS) as first_row, loop(blocks) as block_index:
        block = tiles + (first_row // TILE_ROWS * blocks + block_index) * block_bytes
        left = row_count - first_row
        with loop(left.where(left < TILE_ROWS, TILE_ROWS)) as lane:
            source = rows + ((first_row + lane) * blocks + block_index) * _FILE_BLOCK_BYTES[name]
            if isinstance(layout, FloatLayout):
                (block + lane * layout.weight_bytes).store(source.load(I32 if layout.weight_bytes == 4 else I16))
            else:
                for step in range(layout.steps_per_block):
                    _store_step(layout, block, lane, step, UNPACKERS[name](source, step))


def _store_step(layout: CodeLayout, block: Pointer, lane: Value, step_index: int, unpacked: Unpacked) -> None:
    step = block + (layout.block_header_bytes + step_index * layout.step_bytes)
    words: dict[int, Value] = {}
    for index, quad in enumerate(unpacked.quads):
        for offset, shift, width, place in layout.pieces(index):
            bits = ((quad >> place) & simd.each_byte(2**width - 1)) << shift
            words[offset] = words[offset] | bits if offset in words else bits
    for offset, word in words.items():
        (step + offset + lane * 4).store(word)
    high_fields: dict[int, Value] = {}
    for place, entry in enumerate(unpacked.indices):
        (step + (layout.indices_offset + place * TILE_ROWS) + lane).store(entry.convert("trunc", I8))
        field, shift = divmod(place * layout.high_index_bits, 8)
        high_fields[field] = (entry >> 8 << shift) | high_fields.get(field, 0)
    for field, bits in high_fields.items() if layout.high_index_bits else ():
        (step + (layout.high_bits_offset + field * TILE_ROWS) + lane).store(bits.convert("trunc", I8))
    for group, factors in enumerate(unpacked.factors):
        at = step + group * layout.group_factor_bytes
        if layout.odd_factors:
            nibble, pair = factors[0] >> 1, at + lane % 16
            pair.store(nibble.where(lane < 16, pair.load(I8) | (nibble << 4)))
            continue
        for index, byte in enumerate([factors[0] | (factors[1] << 4)] if layout.factor_bits == 4 else factors):
            (at + index * TILE_ROWS + lane).store(byte)
    if step_index == 0:
        for index, scale in enumerate(unpacked.scales):
            (block + index * HALF_FIELD_BYTES + lane * (1 if layout.exponent_scale else 2)).store(scale)


@staged
def _expand(type_index: int, floats: Pointer, row: Pointer, columns: Int) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    if isinstance(layout, FloatLayout):
        with loop(columns) as column:
            (floats + column * 4).store(simd.load_floats(layout, row + column * layout.weight_bytes))
        return
    with loop(columns // layout.block_columns) as block:
        for step in range(layout.steps_per_block):
            unpacked = UNPACKERS[name](row + block * _FILE_BLOCK_BYTES[name], step)
            entries = [simd.gather(book(name), index) for index in unpacked.indices]
            for index in range(QUADS_PER_STEP):
                entry = entries[4 * index // layout.index_columns] if entries else None
                quad = final_codes(name, unpacked.quads[index] if layout.planes else None, entry, index)
                terms = list(map(simd.from_exponents if layout.exponent_scale else simd.from_halves, unpacked.scales))
                if unpacked.factors:
                    factors = unpacked.factors[4 * index // layout.group_columns]
                    terms = [term * factor.convert("sitofp", F32) for term, factor in zip(terms, factors, strict=True)]
                codes = quad.spread(1).bits_as(I8).convert("uitofp", F32) - float(layout.zero_code)
                weights = codes * float(layout.unit) * terms[0]
                column = block * layout.block_columns + (step * STEP_COLUMNS + 4 * index)
                (floats + column * 4).store(weights - terms[1] if layout.minimums else weights)
