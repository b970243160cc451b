"""Writes keys and values into a KV cache of 16-bit floats. `model/kv_layout.py` describes its tiles."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import halves_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES, Address
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS
from rigtune.engine.model.layouts import TILE_ROWS


def store_f16_key(tiles: Address, place: int, key: Address, columns: int, padded_columns: int) -> None:
    """Make float32[padded_columns] row `place` of the tiles. The floats are overwritten."""
    vectors.store_halves(key, key, padded_columns)
    tile, row = divmod(place, TILE_ROWS)
    stored = halves_at(tiles + HALF_BYTES * (tile * columns * TILE_ROWS + row))
    for column in range(columns):
        stored[column * TILE_ROWS] = halves_at(key)[column]


def store_f16_value(tiles: Address, place: int, value: Address, padded_columns: int) -> None:
    """Make float32[padded_columns] column `place` of the tiles."""
    for first in range(0, padded_columns, TILE_ROWS):
        stored = tiles + HALF_BYTES * (first * CHUNK_POSITIONS + place * TILE_ROWS)
        vectors.store_halves(stored, value + FLOAT_BYTES * first, TILE_ROWS)
