"""Writes keys and values into a KV cache of 16-bit floats. `model/kv_layout.py` describes its tiles."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import halves_at
from rigtune.engine.kernels.codegen.prefetch import will_write
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES, Address
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS
from rigtune.engine.model.layouts import HALF_FIELD_BYTES, TILE_ROWS

_POSITIONS_AHEAD = 8


def store_f16_key(tiles: Address, place: int, key: Address, columns: int, padded_columns: int) -> None:
    """Make float32[padded_columns] row `place` of the tiles. The floats are overwritten."""
    vectors.store_halves(key, key, padded_columns)
    tile, row = divmod(place, TILE_ROWS)
    stored = halves_at(tiles + HALF_BYTES * (tile * columns * TILE_ROWS + row))
    # A tile's first key touches all its lines, so each key asks for its share of the next tile's.
    will_write(tiles + HALF_BYTES * columns * (place + TILE_ROWS), HALF_BYTES * columns)
    for column in range(columns):
        stored[column * TILE_ROWS] = halves_at(key)[column]


def store_f16_value(tiles: Address, place: int, value: Address, padded_columns: int) -> None:
    """Make float32[padded_columns] column `place` of the tiles."""
    for first in range(0, padded_columns, TILE_ROWS):
        stored = tiles + HALF_BYTES * (first * CHUNK_POSITIONS + place * TILE_ROWS)
        will_write(stored + _POSITIONS_AHEAD * HALF_FIELD_BYTES, HALF_FIELD_BYTES)
        vectors.store_halves(stored, value + FLOAT_BYTES * first, TILE_ROWS)
