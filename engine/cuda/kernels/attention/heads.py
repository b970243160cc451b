"""Prepares one head of a query or key: its norm, and its rotation by position."""

from collections.abc import Callable
from dataclasses import dataclass

from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, Rows, inverse_rms
from rigtune.engine.cuda.staging.kernel import ConstantAddress, Float, Int
from rigtune.engine.cuda.staging.values import F32, LANES, Pointer, Value
from rigtune.engine.cuda.staging.warp import Warp

Read = Callable[[Value], Value]  # gives a head's float at each lane's column, and 0 past its end


@dataclass(frozen=True)
class Head:
    columns: Int
    rope: ConstantAddress  # float32[context][2][rope_pairs]: each position's cosines, then its sines
    rope_pairs: Int
    split_halves: Int  # a pair is columns (i, i + rope_pairs) rather than (2i, 2i + 1)
    epsilon: Float

    def rotated(self, read: Read, norm: Pointer, position: Value) -> Read:
        """`norm` is float32[padded columns], or none."""
        warp = position.warp
        factor = rms_factor(warp, read, self.columns, self.epsilon, norm.is_given)

        def normalised(column: Value) -> Value:
            weight = (norm + column * FLOAT_BYTES).load(F32, norm.is_given).where(norm.is_given, 1.0)
            return read(column) * factor * weight

        def read_rotated(column: Value) -> Value:
            pairs = self.rope_pairs
            is_split = self.split_halves > 0
            turns = column < pairs * 2
            is_second = (column >= pairs).where(is_split, (column % 2).equals(1))
            gap = pairs.where(is_split, 1)
            partner = (column - gap).where(is_second, column + gap).where(turns, column)
            pair = column.at_most(partner).where(is_split, column // 2).where(turns, 0)
            cosines = self.rope + position.wide * (pairs * (2 * FLOAT_BYTES)).wide
            cosine = (cosines + pair * FLOAT_BYTES).load(F32, turns)
            sine = (cosines + (pairs + pair) * FLOAT_BYTES).load(F32, turns)
            own = normalised(column)
            return (own * cosine + normalised(partner) * sine.where(is_second, sine * -1.0)).where(turns, own)

        return read_rotated


def rms_factor(warp: Warp, read: Read, columns: Value, epsilon: Value, is_wanted: Value) -> Value:
    squares = warp.zeroed()
    with warp.loop(0, columns.where(is_wanted, 0), LANES) as first:
        values = read(first + warp.lane)
        squares.value = warp.fma(values, values, squares.value)
    return inverse_rms(warp.sum(squares.value), columns, epsilon).where(is_wanted, 1.0)


def head_of(rows: Rows, token: Value, head: Value, columns: Value) -> Read:
    """A row of one head is shared by all."""
    start = head * columns % rows.columns
    return lambda column: rows.read(token, start + column, mask=column < columns)


@dataclass(frozen=True)
class SplitHeads:
    """Heads whose last columns come from a second buffer, as in latent attention."""

    first: Rows
    rest: Rows
    rest_columns: Int  # often 0

    def head(self, token: Value, head: Value, columns: Value) -> Read:
        first_columns = columns - self.rest_columns
        read_first = head_of(self.first, token, head, first_columns)

        def read(column: Value) -> Value:
            in_rest = (column >= first_columns) & (column < columns)
            rest = self.rest.read(token, head * self.rest_columns + column - first_columns, mask=in_rest)
            return read_first(column) + rest

        return read
