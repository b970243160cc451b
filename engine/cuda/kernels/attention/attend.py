"""Attention in three kernels: prepare the heads, run an online softmax over splits of the context, and merge those.

A bundle is the query heads of one KV head that pass over a tile together. A partial result is one head's progress over
one split: its weighted sum of values, padded, and then its largest score and the sum of its weights.
"""

import math
from dataclasses import dataclass

from rigtune.engine.cuda.kernels.attention.cache import TILE_POSITIONS, KvView, read_square, write_square
from rigtune.engine.cuda.kernels.attention.heads import Head, SplitHeads, head_of, rms_factor
from rigtune.engine.cuda.kernels.batch import Tokens, place_of
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, LANES_BYTES, Rows, own_columns
from rigtune.engine.cuda.staging.kernel import ConstantAddress, Float, Int
from rigtune.engine.cuda.staging.values import F32, I8, LANES, Memory, Pointer, Value, Variable
from rigtune.engine.cuda.staging.warp import Warp
from rigtune.engine.model.kv_layout import KV_SPLITS

ATTEND_WARPS = 2
_NO_SCORE = -1e30


@dataclass(frozen=True)
class Partials:
    rows: Rows  # [splits * the step's tokens][heads][padded value columns + 32]
    capacity: Int  # the most splits * tokens
    heads: Int
    value_columns: Int

    def split_count(self, tokens: Tokens) -> Value:
        """A long prompt fills the GPU unsplit. In decoding there is room for every split, whatever the batch."""
        return (self.capacity // (tokens.end - tokens.first)).at_most(KV_SPLITS)

    def at(self, tokens: Tokens, token: Value, split: Value, head: Value) -> Pointer:
        return self.rows.at(((token - tokens.first) * self.split_count(tokens) + split) * self.heads + head)

    @property
    def peak_offset_bytes(self) -> Value:
        return (self.rows.columns - LANES) * FLOAT_BYTES


def prepare_queries(
    warp: Warp,
    tokens: Tokens,
    places: ConstantAddress,
    queries: SplitHeads,
    head: Head,
    norm: ConstantAddress,
    scale: Float,
    out: Rows,  # [tokens][heads * padded columns]
) -> None:
    """A warp is one head of one token."""
    token = tokens.first + warp.block[0]
    index = warp.block[1]
    read = head.rotated(queries.head(token, index, head.columns), norm, place_of(places, token).position)
    start = index * ((head.columns + (LANES - 1)) // LANES * LANES)
    with warp.loop(0, head.columns, LANES) as first:
        column = first + warp.lane
        out.at(token, start + column).store(read(column) * scale)


def store_keys_and_values(
    warp: Warp,
    tokens: Tokens,
    places: ConstantAddress,
    keys: SplitHeads,
    head: Head,
    key_norm: ConstantAddress,
    values: Rows,
    value_columns: Int,
    value_norm: Int,
    cache: KvView,
    *,
    kv_type: str,
) -> None:
    """A warp is one KV head of one token."""
    token = tokens.first + warp.block[0]
    kv_head = warp.block[1]
    place = place_of(places, token)
    tile = cache.tile_at(kv_type, place, kv_head, place.position)
    read_key = head.rotated(keys.head(token, kv_head, head.columns), key_norm, place.position)
    with warp.loop(0, cache.key_squares) as index:
        key = read_key(index * LANES + warp.lane)
        write_square(kv_type, cache.key_square(kv_type, tile, index), place.position, key, is_key=True)

    read_value = head_of(values, token, kv_head, value_columns)
    factor = rms_factor(warp, read_value, value_columns, head.epsilon, value_norm > 0)
    with warp.loop(0, cache.value_squares) as index:
        value = read_value(index * LANES + warp.lane) * factor
        write_square(kv_type, cache.value_square(kv_type, tile, index), place.position, value, is_key=False)


def attend_shared_bytes(bundle: int, value_squares: int) -> int:
    return ATTEND_WARPS * bundle * (1 + value_squares) * LANES_BYTES


def attend(
    warp: Warp,
    tokens: Tokens,
    places: ConstantAddress,
    queries: Rows,  # as prepared
    heads_per_kv_head: Int,
    window: Int,  # in positions. 0 sees them all
    kept_blocks: Rows,  # [tokens] of uint8[blocks], from the indexer, or no rows
    block_positions: Int,
    cache: KvView,
    partials: Partials,
    *,
    kv_type: str,
    bundle: int,
) -> None:
    """A warp is one token, one bundle along y, and one split along z, which takes every so many tiles."""
    token = tokens.first + warp.block[0]
    first_head = (warp.block[1] * ATTEND_WARPS + warp.index) * bundle
    split = warp.block[2]
    with warp.when(first_head < partials.heads):
        place = place_of(places, token)
        first_seen = (place.position + 1 - window).at_least(0).where(window > 0, 0)
        first_position = (first_seen // TILE_POSITIONS + split) * TILE_POSITIONS
        query_bytes = cache.key_squares * LANES_BYTES
        own_queries = (queries.at(token) + first_head * query_bytes).in_memory(Memory.CONSTANT)
        softmax = _Softmax(warp, bundle, cache.value_squares)

        with warp.loop(first_position, place.position + 1, partials.split_count(tokens) * TILE_POSITIONS) as start:
            position = start + warp.lane
            is_seen = (position >= first_seen) & (position <= place.position)
            is_sparse = kept_blocks.address.is_given
            kept = (kept_blocks.at(token) + position // block_positions).load(I8, mask=is_seen & is_sparse)
            is_seen &= kept.differs_from(0) | ~is_sparse
            with warp.when(warp.ballot(is_seen).differs_from(0)):
                tile = cache.tile_at(kv_type, place, first_head // heads_per_kv_head, start).in_memory(Memory.CONSTANT)
                scores = [warp.zeroed() for _ in range(bundle)]
                with warp.loop(0, cache.key_squares) as index:
                    keys = read_square(kv_type, cache.key_square(kv_type, tile, index), is_key=True)
                    for head, score in enumerate(scores):
                        score.value = _add_products(
                            score.value, keys, own_queries + query_bytes * head + index * LANES_BYTES
                        )
                rescales = softmax.take_scores([score.value.where(is_seen, -math.inf) for score in scores])
                with warp.loop(0, cache.value_squares) as index:
                    values = read_square(kv_type, cache.value_square(kv_type, tile, index), is_key=False)
                    softmax.take_values(index, values, rescales)

        for head in range(bundle):
            softmax.write(head, partials.at(tokens, token, split, first_head + head), partials.peak_offset_bytes)


def _add_products(total: Value, own: list[Value], common: Pointer) -> Value:
    """Of this lane's 32 floats, and 32 that all lanes read."""
    for left, right in zip(own, common.load_run(F32, LANES), strict=True):
        total = total.warp.fma(left, right, total)
    return total


class _Softmax:
    """A bundle's progress. Shared memory holds each head's weights for the latest tile, then its sums of values."""

    def __init__(self, warp: Warp, bundle: int, value_squares: Value) -> None:
        self._warp = warp
        self._value_squares = value_squares
        head_bytes = (value_squares + 1) * LANES_BYTES
        self._weights = [warp.shared + (warp.index * bundle + head) * head_bytes for head in range(bundle)]
        self._peaks = [Variable(warp.constant(F32, _NO_SCORE)) for _ in range(bundle)]
        self._totals = [warp.zeroed() for _ in range(bundle)]  # of this lane's weights
        with warp.loop(0, value_squares) as index:
            for head in range(bundle):
                self._sum_at(head, index).store(warp.constant(F32, 0))

    def take_scores(self, scores: list[Value]) -> list[Value]:
        """A lane is a position. Returns the factor by which each head's earlier sums shrink."""
        warp = self._warp
        rescales = []
        warp.converge()
        for score, peak, total, weights in zip(scores, self._peaks, self._totals, self._weights, strict=True):
            new_peak = warp.largest(score).at_least(peak.value)
            rescale = warp.exp(peak.value - new_peak)
            weight = warp.exp(score - new_peak)
            (weights + warp.lane * FLOAT_BYTES).store(weight)
            total.value = warp.fma(total.value, rescale, weight)
            peak.value = new_peak
            rescales.append(rescale)
        warp.converge()
        return rescales

    def take_values(self, index: Value, values: list[Value], rescales: list[Value]) -> None:
        """A lane is a column of one square."""
        for head, rescale in enumerate(rescales):
            own_sum = self._sum_at(head, index)
            own_sum.store(_add_products(own_sum.load(F32) * rescale, values, self._weights[head]))

    def write(self, head: int, partial: Pointer, peak_offset_bytes: Value) -> None:
        warp = self._warp
        with warp.loop(0, self._value_squares) as index:
            (partial + index * LANES_BYTES + warp.lane * FLOAT_BYTES).store(self._sum_at(head, index).load(F32))
        total = warp.sum(self._totals[head].value)
        (partial + peak_offset_bytes).store(self._peaks[head].value, total, mask=warp.lane.equals(0))

    def _sum_at(self, head: int, index: Value) -> Pointer:
        return self._weights[head] + (index + 1) * LANES_BYTES + self._warp.lane * FLOAT_BYTES


def merge_splits(
    warp: Warp,
    tokens: Tokens,
    partials: Partials,
    sinks: ConstantAddress,  # float32[heads], or none
    gate: Rows,  # or no rows
    out: Rows,
) -> None:
    """A lane is a column of the result, so a head need not fill whole warps."""
    token = tokens.first + warp.block[0]
    with own_columns(warp, out.columns) as first:
        column = (first + warp.lane).at_most(out.columns - 1)
        head = column // partials.value_columns
        peak = Variable((sinks + head * FLOAT_BYTES).load(F32, sinks.is_given).where(sinks.is_given, _NO_SCORE))
        total = Variable(sinks.is_given.convert("uitofp", F32))
        weighted_sum = warp.zeroed()
        with warp.loop(0, partials.split_count(tokens)) as split:
            partial = partials.at(tokens, token, split, head)
            own_peak, own_total = (partial + partials.peak_offset_bytes).load_run(F32, 2)
            own_sum = (partial + column % partials.value_columns * FLOAT_BYTES).load(F32)
            new_peak = own_peak.at_least(peak.value)
            rescale = warp.exp(peak.value - new_peak)
            weight = warp.exp(own_peak - new_peak)
            total.value = total.value * rescale + own_total * weight
            weighted_sum.value = weighted_sum.value * rescale + own_sum * weight
            peak.value = new_peak
        is_gated = gate.address.is_given
        results = weighted_sum.value / total.value * gate.read(token, column, mask=is_gated).where(is_gated, 1.0)
        out.write(token, first, results.where(first + warp.lane < out.columns, 0.0))
