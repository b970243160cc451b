"""The KV cache as a GPU holds it. It never leaves the GPU, so its layout suits a warp's loads alone.

One head's chunk is four tiles of 32 positions. A tile is squares of 32 positions by 32 columns: the keys', then the
values'. In a square of keys a lane reads a position, and in a square of values it reads a column. Either way its
numbers lie in pieces of 16 bytes, beside those of the other lanes. In Q8_0, a scale for each position follows.
"""

from dataclasses import dataclass

from rigtune.engine.cuda.kernels.batch import Place
from rigtune.engine.cuda.kernels.buffers import as_byte, quantised
from rigtune.engine.cuda.staging.kernel import Address, ConstantAddress, Int, Long
from rigtune.engine.cuda.staging.values import F16, I32, LANES, Pointer, Value
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_FORMATS

TILE_POSITIONS = LANES
_PIECE_BYTES = 16
_HALF_BYTES = 2
_SCALES_OFFSET_BYTES = LANES * LANES
_LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class KvView:
    """One layer's cache."""

    address: Address  # of its first head in block 0
    block_bytes: Long
    blocks: ConstantAddress  # int32[slots][chunks]: the block that holds each
    chunks: Int
    key_squares: Int
    value_squares: Int

    def tile_at(self, kv_type: str, place: Place, kv_head: Value, position: Value) -> Pointer:
        block = (self.blocks + (place.slot * self.chunks + position // CHUNK_POSITIONS) * 4).load(I32)
        tile = (kv_head * CHUNK_POSITIONS + position % CHUNK_POSITIONS) // TILE_POSITIONS
        tile_bytes = (self.key_squares + self.value_squares) * KV_FORMATS[kv_type].square_bytes
        return self.address + block.wide * self.block_bytes + tile * tile_bytes

    def key_square(self, kv_type: str, tile: Pointer, index: Value) -> Pointer:
        return tile + index * KV_FORMATS[kv_type].square_bytes

    def value_square(self, kv_type: str, tile: Pointer, index: Value) -> Pointer:
        return self.key_square(kv_type, tile, self.key_squares + index)


def to_half(values: Value) -> Value:
    """It saturates, so that the cache never holds an infinity."""
    return values.at_most(_LARGEST_HALF).at_least(-_LARGEST_HALF).convert("fptrunc", F16)


def write_square(kv_type: str, square: Pointer, position: Value, values: Value, is_key: bool) -> None:
    """Write one position's 32 columns, one from each lane."""
    lane = values.warp.lane
    position %= TILE_POSITIONS
    reader = position if is_key else lane
    index = lane if is_key else position
    if KV_FORMATS[kv_type].is_quantised:
        codes, step = quantised(values)
        _number_at(square, reader, index, size_bytes=1).store(as_byte(codes))
        (square + _SCALES_OFFSET_BYTES + position * _HALF_BYTES).store(to_half(step), mask=lane.equals(0))
    else:
        _number_at(square, reader, index, _HALF_BYTES).store(to_half(values))


def read_square(kv_type: str, square: Pointer, is_key: bool) -> list[Value]:
    """Return this lane's 32 floats."""
    lane = square.address.warp.lane
    own = square + lane * _PIECE_BYTES
    piece_stride_bytes = LANES * _PIECE_BYTES
    if not KV_FORMATS[kv_type].is_quantised:
        return [half.as_float for piece in range(4) for half in (own + piece * piece_stride_bytes).load_run(F16, 8)]

    words = [word for piece in range(2) for word in (own + piece * piece_stride_bytes).load_run(I32, 4)]
    codes = [(word << shift).shift_signed(24).as_float for word in words for shift in (24, 16, 8, 0)]
    scales = square + _SCALES_OFFSET_BYTES
    if is_key:
        scale = (scales + lane * _HALF_BYTES).load(F16).as_float
        return [code * scale for code in codes]
    return [code * scale.as_float for code, scale in zip(codes, scales.load_run(F16, TILE_POSITIONS), strict=True)]


def _number_at(square: Pointer, reader: Value, index: Value, size_bytes: int) -> Pointer:
    per_piece = _PIECE_BYTES // size_bytes
    return square + ((index // per_piece * LANES + reader) * _PIECE_BYTES + index % per_piece * size_bytes)
