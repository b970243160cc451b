"""Writes keys and values into a KV cache of 16-bit integers. `model/kv_layout.py` describes its tiles."""

from rigtune.engine.kernels.codegen.addresses import floats_at, halves_at, words_at
from rigtune.engine.kernels.codegen.prefetch import will_write
from rigtune.engine.kernels.codegen.records import Address
from rigtune.engine.kernels.steps.attention import i16_codes
from rigtune.engine.model.kv_layout import I16, KEY_STEPS_BYTES, VALUE_STEPS_BYTES
from rigtune.engine.model.layouts import TILE_ROWS, WORD_FIELD_BYTES

_VALUE_TILE_BYTES = I16.value_tile_bytes
_PAIRS_AHEAD = 4


def store_i16_key(tiles: Address, place: int, key: Address, columns: int, padded_columns: int) -> None:
    """Make float32[padded_columns] row `place` of the tiles. The floats are overwritten."""
    pairs = (columns + 1) // 2
    tile_bytes = KEY_STEPS_BYTES + pairs * WORD_FIELD_BYTES
    tile, row = divmod(place, TILE_ROWS)
    start = tiles + tile * tile_bytes
    # A tile's first key touches all its lines, so each key asks for its share of the next tile's.
    will_write(start + tile_bytes + row * tile_bytes // TILE_ROWS, tile_bytes // TILE_ROWS)
    floats_at(start)[row] = i16_codes.encode_key(key, padded_columns)
    stored = words_at(start + KEY_STEPS_BYTES)
    for pair in range(pairs):
        stored[pair * TILE_ROWS + row] = words_at(key)[pair]


def store_i16_value(tiles: Address, place: int, value: Address, padded_columns: int) -> None:
    """Make float32[padded_columns] column `place` of the tiles. The floats are overwritten."""
    floats_at(tiles - VALUE_STEPS_BYTES)[place] = i16_codes.encode_value(value, padded_columns)
    pair, half = divmod(place, 2)
    for tile in range(padded_columns // TILE_ROWS):
        words = tiles + tile * _VALUE_TILE_BYTES + pair * WORD_FIELD_BYTES
        will_write(words + _PAIRS_AHEAD * WORD_FIELD_BYTES, WORD_FIELD_BYTES)
        for row in range(TILE_ROWS):  # half a word each, since another worker may be storing the other half
            halves_at(words)[2 * row + half] = halves_at(value)[tile * TILE_ROWS + row]
