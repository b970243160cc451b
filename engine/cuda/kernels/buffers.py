"""Activations as kernels see them: rows of floats, followed by their 8-bit codes if a quantised matrix reads them."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rigtune.engine.cuda.staging.kernel import Address, Int
from rigtune.engine.cuda.staging.values import F32, I8, I32, LANES, Memory, Pointer, Value
from rigtune.engine.cuda.staging.warp import Warp
from rigtune.engine.model.layouts import CODES_BYTES, CODES_SCALE

FLOAT_BYTES = 4
LANES_BYTES = FLOAT_BYTES * LANES  # a float for each lane
ROW_WARPS = 4  # in a block of a kernel whose warps each take 32 columns
_LARGEST_CODE = 127
_ROUNDER = 1.5 * 2**23  # adding it leaves a float's nearest integer in the low bits


@dataclass(frozen=True)
class Rows:
    """[tokens * rows per token][columns, padded to a multiple of 32]. Kernels write the padding too."""

    address: Address
    stride_bytes: Int
    columns: Int
    codes_offset_bytes: Int = 0  # within a row. 0 if it has no codes

    def at(self, row: Value, column: Value | int = 0) -> Pointer:
        return self.address + row.wide * self.stride_bytes.wide + column * FLOAT_BYTES

    def read(self, row: Value, column: Value, mask: Value | None = None) -> Value:
        return self.at(row, column).load(F32, mask)

    def codes_at(self, row: Value, first_column: Value) -> Pointer:
        start = self.at(row) + self.codes_offset_bytes + first_column // LANES * CODES_BYTES
        return start.in_memory(Memory.CONSTANT)

    def write(self, row: Value, first_column: Value, values: Value) -> None:
        """Write 32 columns, one from each lane, in each form that the buffer holds."""
        warp = values.warp
        self.at(row, first_column + warp.lane).store(values)
        with warp.when(self.codes_offset_bytes > 0):
            _write_codes(self.codes_at(row, first_column).in_memory(Memory.GLOBAL), values)

    def add_or_write(self, row: Value, first_column: Value, values: Value, accumulate: Value) -> None:
        earlier = self.read(row, first_column + values.warp.lane, mask=accumulate > 0)
        self.write(row, first_column, values + earlier)


NO_ROWS = Rows(address=0, stride_bytes=0, columns=0)


def quantised(values: Value) -> tuple[Value, Value]:
    """Return each lane's nearest code, as a float, and the step between codes."""
    warp = values.warp
    peak = warp.largest(warp.magnitude(values)).at_least(1e-30)
    rounded = warp.fma(values, peak.like(_LARGEST_CODE) / peak, peak.like(_ROUNDER))
    return rounded - _ROUNDER, peak * (1 / _LARGEST_CODE)


def as_byte(code: Value) -> Value:
    return code.convert("fptosi", I32).convert("trunc", I8)


def _write_codes(group: Pointer, values: Value) -> None:
    """`model.layouts` describes the group."""
    warp = values.warp
    codes, step = quantised(values)
    (group + warp.lane).store(as_byte(codes))
    own_half = warp.fold(codes * -1.0, operator.add, LANES // 2)
    other_half = warp.exchange(own_half, LANES // 2)
    sums = [(own_half + other_half) * step, own_half * step, other_half * step]
    (group + CODES_SCALE).store(step, *sums, mask=warp.lane.equals(0))


@contextmanager
def own_columns(warp: Warp, columns: Value) -> Iterator[Value]:
    """For a grid whose y axis runs along a row: yield the first of this warp's 32 columns, if it has any."""
    first_column = (warp.block[1] * ROW_WARPS + warp.index) * LANES
    with warp.when(first_column < columns):
        yield first_column


def inverse_rms(squares: Value, columns: Value | int, epsilon: Value) -> Value:
    """`squares` is the sum over all columns."""
    warp = squares.warp
    return epsilon.like(1) / warp.sqrt(squares / warp.integer(columns).as_float + epsilon)


def dot(left: Pointer, right: Pointer, columns: Value) -> Value:
    """Of two rows of floats, whose length is a multiple of 32. Every lane gets the sum."""
    warp = columns.warp
    total = warp.zeroed()
    with warp.loop(0, columns, LANES) as first:
        offset_bytes = (first + warp.lane) * FLOAT_BYTES
        total.value = warp.fma((left + offset_bytes).load(F32), (right + offset_bytes).load(F32), total.value)
    return warp.sum(total.value)


def sums_over_warps(values: Value, warps: int) -> Value:
    """Add the block's warps lane by lane, in a fixed order. It takes LANES_BYTES of shared memory a warp, once."""
    warp = values.warp
    own_lane = warp.shared + warp.lane * FLOAT_BYTES
    (own_lane + warp.index * LANES_BYTES).store(values)
    warp.barrier()
    total = own_lane.load(F32)
    for other in range(1, warps):
        total += (own_lane + other * LANES_BYTES).load(F32)
    return total
