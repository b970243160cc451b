"""The kernels that carry a sequence's state from one token to the next. Position 0 starts it afresh."""

import math
from dataclasses import dataclass

from rigtune.engine.cuda.kernels.activations import silu
from rigtune.engine.cuda.kernels.batch import Place, State, Tokens, place_of
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, LANES_BYTES, Rows, dot, inverse_rms, own_columns
from rigtune.engine.cuda.staging.kernel import ConstantAddress, Float, Int
from rigtune.engine.cuda.staging.values import F32, LANES, Memory, Pointer, Value, Variable, total_of
from rigtune.engine.cuda.staging.warp import Warp

_SUMS_AT_ONCE = 4  # separate ones, so that none waits for the one before


@dataclass(frozen=True)
class Ring:
    """The latest rows of a convolution's source, by position."""

    state: State  # float32[rows][padded columns]
    rows: Int
    padded_columns: Int

    def at(self, place: Place, position: Value, column: Value) -> Pointer:
        return self.state.of(place) + (position % self.rows * self.padded_columns + column) * FLOAT_BYTES


def convolve(
    warp: Warp,
    tokens: Tokens,
    places: ConstantAddress,
    source: Rows,
    ring: Ring,
    weights: ConstantAddress,  # float32[taps][padded columns], the oldest token's tap first
    dilation: Int,  # positions from one tap to the next
    out: Rows,
    accumulate: Int,
) -> None:
    token = tokens.first + warp.block[0]
    place = place_of(places, token)
    with own_columns(warp, source.columns) as first:
        column = first + warp.lane
        total = warp.zeroed()
        with warp.loop(0, ring.rows // dilation + 1) as tap:
            earlier = place.position - ring.rows + tap * dilation
            in_batch = earlier >= place.first_position
            in_ring = (earlier >= 0) & ~in_batch
            value = source.read(place.token_at(earlier), column, in_batch)
            value += ring.at(place, earlier, column).load(F32, in_ring)
            weight = (weights + (tap * ring.padded_columns + column) * FLOAT_BYTES).load(F32)
            total.value = warp.fma(value, weight, total.value)
        out.add_or_write(token, first, silu(total.value), accumulate)


def keep_latest_rows(warp: Warp, tokens: Tokens, places: ConstantAddress, source: Rows, ring: Ring) -> None:
    """A kernel of its own, since every token must first have read the ring."""
    token = tokens.first + warp.block[0]
    place = place_of(places, token)
    with warp.when(place.position >= place.end_position - ring.rows), own_columns(warp, source.columns) as first:
        column = first + warp.lane
        ring.at(place, place.position, column).store(source.read(token, column))


def delta_rule(
    warp: Warp,
    tokens: Tokens,
    places: ConstantAddress,
    source: Rows,  # [tokens][(2 * key_heads + heads) * columns]: queries, keys, values
    alpha: Rows,  # [tokens][heads]
    beta: Rows,  # the same
    key_heads: Int,
    neighbours_share_keys: Int,
    rate: ConstantAddress,  # float32[heads]
    bias: ConstantAddress,  # the same
    epsilon: Float,
    state: State,  # float32[heads][columns / 32][columns][32]
    out: Rows,  # [tokens][heads * columns], before its norm and gate
    *,
    columns: int,
) -> None:
    """A segment's first token does the work of all. A warp keeps 32 columns of one head's matrix in its registers."""
    place = place_of(places, tokens.first + warp.block[0])
    strip = warp.block[1]
    heads = beta.columns
    head = strip // (columns // LANES)
    key_head = (head // (heads // key_heads)).where(neighbours_share_keys > 0, head % key_heads)
    column = strip * LANES + warp.lane
    with warp.when(place.position.equals(place.first_position)):
        own_column = state.of(place) + strip * (columns * LANES_BYTES) + warp.lane * FLOAT_BYTES
        kept = [own_column + row * LANES_BYTES for row in range(columns)]
        matrix = [Variable(at.load(F32).where(place.first_position > 0, 0.0)) for at in kept]
        with warp.loop(place.first_position, place.end_position) as position:
            token = place.token_at(position)
            query = source.at(token, key_head * columns).in_memory(Memory.CONSTANT)
            key = source.at(token, (key_heads + key_head) * columns)
            value = source.read(token, key_heads * (2 * columns) + column)
            key_scale = inverse_rms(dot(key, key, warp.integer(columns)), 1, epsilon)
            query_scale = inverse_rms(dot(query, query, warp.integer(columns)), 1, epsilon) / math.sqrt(columns)
            step = _softplus(alpha.read(token, head) + (bias + head * FLOAT_BYTES).load(F32))
            decay = warp.exp((rate + head * FLOAT_BYTES).load(F32) * step)

            recalled = _times_matrix(key, matrix) * key_scale * decay
            change = (value - recalled) * beta.read(token, head) * key_scale
            warp.converge()  # which has the key read again: the registers cannot keep it beside the matrix
            for held, key_part in zip(matrix, key.load_run(F32, columns), strict=True):
                held.value = warp.fma(change, key_part, held.value * decay)
            out.at(token, column).store(_times_matrix(query, matrix) * query_scale)
        for at, held in zip(kept, matrix, strict=True):
            at.store(held.value)


def _softplus(x: Value) -> Value:
    """Where 1 + small would round the small part away, the logarithm's series takes its place."""
    warp = x.warp
    small = warp.exp(warp.magnitude(x) * -1.0)
    series = small * (small * (small * (1 / 3) - 0.5) + 1.0)
    return x.at_least(0.0) + series.where(small < 0.02, warp.log2(small + 1.0) * math.log(2))


def _times_matrix(vector: Pointer, matrix: list[Variable]) -> Value:
    warp = vector.address.warp
    sums = [warp.constant(F32, 0)] * _SUMS_AT_ONCE
    for row, (held, part) in enumerate(zip(matrix, vector.load_run(F32, len(matrix)), strict=True)):
        sums[row % _SUMS_AT_ONCE] = warp.fma(held.value, part, sums[row % _SUMS_AT_ONCE])
    return total_of(sums)
