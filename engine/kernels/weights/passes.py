"""Divides a tile's product with many rows into passes, each of which keeps its running sums in registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, INT_BYTES
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I64, Pointer, Value, Variable, constant, loop
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.model.layouts import TILE_ROWS


@dataclass(frozen=True)
class Rows:
    """The rows of activations of one call, and where their results go."""

    inputs: Pointer
    out: Pointer
    out_stride_bytes: Value


@dataclass(frozen=True)
class Pass:
    """One pass along some of a tile's columns, for as many tokens and strips as the registers hold."""

    sources: list[Pointer]  # [token]
    strips: list[Value]
    totals: list[list[Variable]]  # [token][strip]


def token_groups(first: Value, end: Value) -> Iterator[tuple[Value, Value, int]]:
    """Yield a first token, a count, and how many to take at once: all that registers hold, then the rest in halves."""
    tokens = TARGET.tokens
    while tokens:
        count = (end - first) // tokens * tokens
        yield first, count, tokens
        first += count
        tokens //= 2


@contextmanager
def passes(
    rows: Rows, first: Value, count: Value, tokens: int, registers: int, starts_afresh: Value | None = None
) -> Iterator[Pass]:
    """Repeat the body for each few tokens and strips. Totals start afresh, or go on from the results so far."""
    tile_rows = min(TILE_ROWS, LANES * TARGET.accumulators // (tokens * registers))
    zeros = constant(first, F32, 0.0, LANES)
    with loop(count, tokens) as first_token, loop(count.like(TILE_ROWS), tile_rows) as first_row:
        indices = [first + first_token + token for token in range(tokens)]
        sources = [Pointer.at((rows.inputs + index * INT_BYTES).load(I64)) for index in indices]
        strips = [first_row + row for row in range(0, tile_rows, LANES)]
        results = [
            [rows.out + index * rows.out_stride_bytes + strip * FLOAT_BYTES for strip in strips] for index in indices
        ]

        def start_of(result: Pointer) -> Value:
            return zeros if starts_afresh is None else zeros.where(starts_afresh, result.load(F32, LANES))

        totals = [[Variable(start_of(result)) for result in of_token] for of_token in results]
        yield Pass(sources, strips, totals)
        for of_token, token_totals in zip(results, totals, strict=True):
            for result, total in zip(of_token, token_totals, strict=True):
                result.store(total.value)
