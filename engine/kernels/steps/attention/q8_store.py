"""Writes keys and values into a KV cache of 8-bit codes, and reads values back. `model/kv_layout.py` has its tiles."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.addresses import bytes_at, words_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES, Address
from rigtune.engine.kernels.codegen.staging import F32, I16, I32, Int, Pointer, each_byte, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.model.kv_layout import Q8_0
from rigtune.engine.model.layouts import (
    CODES_BYTES,
    CODES_SCALE,
    HALF_FIELD_BYTES,
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    SUB_BLOCK_COLUMNS,
    TILE_ROWS,
    WORD_FIELD_BYTES,
)

_BLOCK_BYTES = LAYOUTS["Q8_0"].tile_bytes(SUB_BLOCK_COLUMNS)
_VALUE_TILE_BYTES = Q8_0.value_tile_bytes
_ZERO_CODE = 128
_ZERO_QUAD = each_byte(_ZERO_CODE)


@staged
def _store_scale(out: Pointer, codes: Pointer) -> None:
    out.store(simd.to_halves((codes + CODES_SCALE).load(F32)))


def store_q8_key(tiles: Address, place: int, key: Address, columns: int, padded_columns: int) -> None:
    """Make float32[padded_columns] row `place` of the tiles. The floats are overwritten."""
    vectors.quantise(key, key, padded_columns)
    tile, row = divmod(place, TILE_ROWS)
    blocks = padded_columns // SUB_BLOCK_COLUMNS
    for index in range(blocks):
        codes = key + index * CODES_BYTES
        block = tiles + (tile * blocks + index) * _BLOCK_BYTES
        _store_scale(block + HALF_BYTES * row, codes)
        for quad in range(QUADS_PER_SUB_BLOCK):
            words_at(block + HALF_FIELD_BYTES + quad * WORD_FIELD_BYTES)[row] = words_at(codes)[quad] ^ _ZERO_QUAD


def store_q8_value(tiles: Address, place: int, value: Address, padded_columns: int) -> None:
    """Make float32[padded_columns] column `place` of the tiles. The floats are overwritten."""
    vectors.quantise(value, value, padded_columns)
    block_index, column = divmod(place, SUB_BLOCK_COLUMNS)
    for tile in range(padded_columns // TILE_ROWS):
        codes = value + tile * CODES_BYTES
        block = tiles + tile * _VALUE_TILE_BYTES + block_index * _BLOCK_BYTES
        _store_scale(block + HALF_BYTES * column, codes)
        stored = bytes_at(block + HALF_FIELD_BYTES + column // 4 * WORD_FIELD_BYTES + column % 4)
        for row in range(TILE_ROWS):
            stored[4 * row] = bytes_at(codes)[row] ^ _ZERO_CODE


@staged
def _expand(out: Pointer, tile: Pointer, positions: Int) -> None:
    with loop(positions, 4) as first:
        block = tile + first // SUB_BLOCK_COLUMNS * _BLOCK_BYTES
        column = first % SUB_BLOCK_COLUMNS
        words = block + HALF_FIELD_BYTES + column // 4 * WORD_FIELD_BYTES
        TARGET.prefetch.ahead_of(words, WORD_FIELD_BYTES)
        scales = simd.from_halves((block + column * HALF_BYTES).load(I16, 4))
        for row in range(0, TILE_ROWS, simd.LANES):
            quads = (words + 4 * row).load(I32, simd.LANES) ^ _ZERO_QUAD
            for byte in range(4):
                codes = (quads << (24 - 8 * byte)).shift_signed(24)
                floats = codes.convert("sitofp", F32) * scales.pick([byte] * simd.LANES)
                (out + ((first + byte) * TILE_ROWS + row) * FLOAT_BYTES).store(floats)


def expand_q8_values(out: Address, tile: Address, positions: int) -> None:
    """Write a tile's first columns as an F32 tile."""
    _expand(out, tile, positions)
