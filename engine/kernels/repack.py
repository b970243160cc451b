"""Turns rows as a GGUF file holds them into tiles, or one row into floats."""

from collections.abc import Callable

from rigtune.engine.kernels import simd
from rigtune.engine.kernels.staging import F32, I8, I16, I32, Int, Pointer, Value, loop, staged
from rigtune.engine.kernels.unpackers import UNPACKERS, Unpacked
from rigtune.engine.model.header import TENSOR_TYPES
from rigtune.engine.model.layouts import HALF_FIELD_BYTES, LAYOUTS, STEP_COLUMNS, TILE_ROWS, CodeLayout, FloatLayout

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
    for group, factors in enumerate(unpacked.factors):
        for index, byte in enumerate([factors[0] | (factors[1] << 4)] if layout.factor_bits == 4 else factors):
            (step + (group * layout.group_factor_bytes + index * TILE_ROWS) + lane).store(byte)
    if step_index == 0:
        for index, half in enumerate(unpacked.halves):
            (block + index * HALF_FIELD_BYTES + lane * 2).store(half)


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
            for index, quad in enumerate(unpacked.quads):
                terms = [simd.from_halves(half) for half in unpacked.halves]
                if unpacked.factors:
                    factors = unpacked.factors[4 * index // layout.group_columns]
                    terms = [term * factor.convert("sitofp", F32) for term, factor in zip(terms, factors, strict=True)]
                codes = quad.spread(1).bits_as(I8).convert("zext", I32) - layout.zero_code
                weights = codes.convert("sitofp", F32) * terms[0]
                column = block * layout.block_columns + (step * STEP_COLUMNS + 4 * index)
                (floats + column * 4).store(weights - terms[1] if layout.minimums else weights)
