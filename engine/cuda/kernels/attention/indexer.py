"""Sparse attention's indexer: a key for each block of positions, and each token's choice among the blocks.

Its state lies as the CPU's does: float32[context][padded columns] of raw keys, then F16 tiles whose rows are blocks.
"""

import operator
from dataclasses import dataclass

from rigtune.engine.cuda.kernels.attention.cache import to_half
from rigtune.engine.cuda.kernels.attention.heads import Head
from rigtune.engine.cuda.kernels.batch import Place, State, Tokens, place_of
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, Rows, own_columns
from rigtune.engine.cuda.staging.kernel import ConstantAddress, Int, Long
from rigtune.engine.cuda.staging.values import F16, F32, I8, I32, LANES, Pointer, Value, Variable
from rigtune.engine.cuda.staging.warp import Warp

_HALF_BYTES = 2


@dataclass(frozen=True)
class IndexKeys:
    state: State
    block_keys_offset_bytes: Long
    columns: Int
    padded_columns: Int
    block_positions: Int

    def raw_at(self, place: Place, position: Value, column: Value) -> Pointer:
        return self.state.of(place) + (position * self.padded_columns + column) * FLOAT_BYTES

    def block_at(self, place: Place, first_block: Value, row: Value, column: Value) -> Pointer:
        """`first_block` is that of a tile."""
        halves = first_block * self.columns + column * LANES + row
        return self.state.of(place) + self.block_keys_offset_bytes + halves * _HALF_BYTES

    def whole_blocks(self, place: Place) -> Value:
        return (place.position + 1) // self.block_positions


def store_raw_keys(warp: Warp, tokens: Tokens, places: ConstantAddress, source: Rows, keys: IndexKeys) -> None:
    token = tokens.first + warp.block[0]
    place = place_of(places, token)
    with own_columns(warp, source.columns) as first:
        column = first + warp.lane
        keys.raw_at(place, place.position, column).store(source.read(token, column))


def store_block_keys(
    warp: Warp, tokens: Tokens, places: ConstantAddress, head: Head, norm: ConstantAddress, keys: IndexKeys
) -> None:
    """A warp is a token, which has work only if it ends a block."""
    place = place_of(places, tokens.first + warp.block[0])
    size = keys.block_positions
    with warp.when(((place.position + 1) % size).equals(0)):
        block = place.position // size

        def read_mean(column: Value) -> Value:
            total = warp.zeroed()
            with warp.loop(block * size, place.position + 1) as position:
                total.value += keys.raw_at(place, position, column).load(F32)
            return total.value / size.as_float

        read = head.rotated(read_mean, norm, block * size)
        with warp.loop(0, keys.columns, LANES) as first:
            column = first + warp.lane
            stored = keys.block_at(place, block // LANES * LANES, block % LANES, column)
            stored.store(to_half(read(column)), mask=column < keys.columns)


def score_blocks(
    warp: Warp, tokens: Tokens, places: ConstantAddress, queries: Rows, keys: IndexKeys, scores: Rows
) -> None:
    """A lane is a block. The queries are prepared."""
    token = tokens.first + warp.block[0]
    place = place_of(places, token)
    with own_columns(warp, keys.whole_blocks(place)) as first_block:
        score = warp.zeroed()
        with warp.loop(0, queries.columns, keys.padded_columns) as head_start:
            product = warp.zeroed()
            with warp.loop(0, keys.columns) as column:
                key = keys.block_at(place, first_block, warp.lane, column).load(F16).as_float
                product.value = warp.fma(key, queries.read(token, head_start + column), product.value)
            score.value += product.value.at_least(0.0)
        scores.at(token, first_block + warp.lane).store(score.value)


def choose_blocks(
    warp: Warp, tokens: Tokens, places: ConstantAddress, keys: IndexKeys, scores: Rows, wanted: Int, kept: Rows
) -> None:
    """Floats from 0 up are ordered as their bits, so the lowest score that is kept can be found a bit at a time."""
    token = tokens.first + warp.block[0]
    blocks = keys.whole_blocks(place_of(places, token))

    def score_of(block: Value) -> Value:
        return scores.at(token, block).load(I32).where(block < blocks, -1)

    def count_from(least: Value) -> Value:
        count = Variable(warp.integer(0))
        with warp.loop(0, blocks, LANES) as first:
            count.value += (score_of(first + warp.lane) >= least).convert("zext", I32)
        return warp.first(warp.fold(count.value, operator.add))

    least = Variable(warp.integer(0), uniform=True)
    with warp.loop(0, 31) as turn:
        higher = least.value | (warp.integer(2**30) >> turn)
        least.value = higher.where(count_from(higher) >= wanted, least.value)

    earlier_lanes = (warp.integer(1) << warp.lane) - 1
    ties_left = Variable(wanted - count_from(least.value + 1), uniform=True)
    with warp.loop(0, blocks, LANES) as first:
        block = first + warp.lane
        score = score_of(block)
        ties = warp.ballot(score.equals(least.value))
        wins_tie = score.equals(least.value) & (warp.bits_set(ties & earlier_lanes) < ties_left.value)
        (kept.at(token) + block).store(((score > least.value) | wins_tie).convert("zext", I8), mask=block < blocks)
        ties_left.value -= warp.bits_set(ties)
    (kept.at(token) + blocks).store(warp.constant(I8, 1), mask=warp.lane.equals(0))  # its own, unfinished one
