"""Turns rows as a GGUF file holds them into tiles, or one row into floats."""

from collections.abc import Callable
from dataclasses import replace

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I8, I16, I32, I64, Int, Pointer, Value, each_byte, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.code_books import book, final_codes, lifted, signed_factor
from rigtune.engine.kernels.weights.strip import LOAD_BYTES, strip_at
from rigtune.engine.kernels.weights.tile_reading import SCALE_BITS, scale_from_bits
from rigtune.engine.kernels.weights.unpackers import UNPACKERS, Source, Unpacked
from rigtune.engine.model.layouts import (
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    SUB_BLOCK_COLUMNS,
    TILE_ROWS,
    CodeLayout,
    FloatLayout,
)
from rigtune.engine.model.tensor_types import TYPES_BY_NAME, TensorType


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
    kind = TYPES_BY_NAME[name]
    row_bytes = blocks * kind.block_bytes + kind.row_scale_bytes
    with loop(row_count, TILE_ROWS) as first_row, loop(blocks) as index, loop(blocks.like(TILE_ROWS), LANES) as lane:
        block = tiles + (first_row // TILE_ROWS * blocks + index) * layout.block_bytes
        row_starts = strip_at(rows, LOAD_BYTES, row_bytes, first_row + lane, row_count)
        source = strip_at(_block_of(kind, rows, index), kind.block_bytes, row_bytes, first_row + lane, row_count)
        for sub_block in range(layout.sub_blocks_per_block):
            _store_sub_block(layout, block, lane, sub_block, _unpack(kind, row_starts, source, sub_block))


def _block_of(kind: TensorType, row: Pointer, index: Value) -> Pointer:
    return row + kind.row_scale_bytes + index * kind.block_bytes


def _unpack(kind: TensorType, row: Source, block: Source, sub_block: int) -> Unpacked:
    unpacked = UNPACKERS[kind.name](block, sub_block)
    return replace(unpacked, scales=[row.load(SCALE_BITS[kind.row_scale_bytes])]) if kind.row_scale_bytes else unpacked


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
    for place, indices in enumerate(unpacked.indices):
        run = sub_block + (layout.indices_offset + place * layout.index_run_bytes)
        (run + lane * layout.index_bits // 8).store(_end_to_end(indices, layout.index_bits))
    for group, factors in enumerate(unpacked.factors):
        at = sub_block + group * layout.group_factor_bytes
        if layout.rows_share_factor_bytes:
            nibble = factors[0] >> 1
            pair = at + lane % 16
            pair.store(nibble.where(lane < 16, pair.load(I8, LANES) | (nibble << 4)))
            continue
        for index, byte in enumerate([factors[0] | (factors[1] << 4)] if layout.factor_bits == 4 else factors):
            (at + index * TILE_ROWS + lane).store(byte)
    if sub_block_index == 0:
        for index, scale in enumerate(unpacked.scales):
            (block + (lane + index * TILE_ROWS) * layout.scale_bytes).store(scale)


def _end_to_end(fields: Value, width: int) -> Value:
    """Return bytes that hold the low bits of each lane, with no gaps."""
    if width == 8:
        return fields.convert("trunc", I8)
    pairs = fields.pick(range(0, LANES, 2)) | (fields.pick(range(1, LANES, 2)) << width)
    first, second = (pairs.pick(range(start, LANES // 2, 2)).convert("zext", I64) for start in range(2))
    fours = (first | (second << 2 * width)).bits_as(I8)
    return fours.pick([start + byte for start in range(0, fours.lanes, 8) for byte in range(width // 2)])


@staged
def _expand(type_index: int, floats: Pointer, row: Pointer, columns: Int) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    if isinstance(layout, FloatLayout):
        with loop(columns) as column:
            (floats + column * FLOAT_BYTES).store(simd.load_floats(layout, row + column * layout.weight_bytes))
        return
    kind = TYPES_BY_NAME[name]
    with loop(columns // layout.block_columns) as block:
        for sub_block in range(layout.sub_blocks_per_block):
            unpacked = _unpack(kind, row, _block_of(kind, row, block), sub_block)
            entries = [TARGET.gather(book(name), index) for index in unpacked.indices]
            for index in range(QUADS_PER_SUB_BLOCK):
                entry = entries[4 * index // layout.index_columns] if entries else None
                quad = final_codes(name, unpacked.quads[index] if layout.planes else None, entry, index)
                terms = [scale_from_bits(layout, bits) for bits in unpacked.scales]
                if unpacked.factors:
                    factors = unpacked.factors[4 * index // layout.group_columns]
                    if layout.lift:
                        quad = lifted(layout, quad, factors[0].convert("sext", I32))
                    whole = [signed_factor(layout, byte).convert("sitofp", F32) for byte in factors]
                    terms = [term * factor for term, factor in zip(terms, whole, strict=True)]
                codes = quad.spread(1).bits_as(I8).convert("uitofp", F32) - float(layout.zero_code)
                weights = codes * float(layout.unit) * terms[0]
                column = block * layout.block_columns + (sub_block * SUB_BLOCK_COLUMNS + 4 * index)
                (floats + column * FLOAT_BYTES).store(weights - terms[1] if layout.minimums else weights)
