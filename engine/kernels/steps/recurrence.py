"""The steps that carry a sequence's state from one token to the next. Position 0 starts it afresh."""

import math
import operator
from functools import reduce

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.activations import activate
from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.addresses import floats_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import (
    F32,
    Float,
    Int,
    Pointer,
    Value,
    Variable,
    compiled,
    constant,
    loop,
    staged,
)
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, inverse_rms, row_address, write_row
from rigtune.engine.kernels.steps.segments import SegmentView, segment_at, token_at
from rigtune.engine.kernels.threads.tasks import my_share
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.plan.operands import Activation

CONVOLVE_COLUMNS = 128  # that a worker takes at a time
_SILU = int(Activation.SILU)
_STRIP_COLUMNS = 32
_STRIP_ROW_BYTES = FLOAT_BYTES * _STRIP_COLUMNS
_ROWS_AT_ONCE = 2 if simd.LANES < 16 else 4  # separate sums, so that none waits for the one before


class ConvolveArguments(Record):
    source: BufferView  # [tokens][columns]
    out: BufferView  # the same
    filter: Address  # float32[taps][padded columns], the oldest token's tap first
    taps: int
    dilation: int  # positions from one tap to the next
    accumulate: bool
    state_offset_bytes: int  # of float32[(taps - 1) * dilation][padded columns]: the latest rows, a ring by position
    row: Scratch  # float32[CONVOLVE_COLUMNS]


@compiled
def _ring_row(args: ConvolveArguments, segment: SegmentView, position: int) -> Address:
    rows_kept = (args.taps - 1) * args.dilation
    return segment.state + args.state_offset_bytes + position % rows_kept * FLOAT_BYTES * args.source.padded_columns


@compiled
def _convolve_columns(worker: Worker, args: ConvolveArguments, segment: SegmentView, column: int) -> None:
    width = args.source.padded_columns
    count = min(CONVOLVE_COLUMNS, width - column)
    total = worker.private + args.row
    for position in range(segment.first_position, segment.end_position):
        vectors.fill(total, 0.0, count)
        for tap in range(args.taps):
            earlier = position - (args.taps - 1 - tap) * args.dilation
            if earlier >= segment.first_position:
                row = row_address(worker, args.source, token_at(segment, earlier))
            elif earlier >= 0:
                row = _ring_row(args, segment, earlier)
            else:
                continue
            weights = args.filter + FLOAT_BYTES * (tap * width + column)
            vectors.add_products(total, row + FLOAT_BYTES * column, 1.0, weights, count)
        activate(total, _SILU, 0.0, count)
        out = float_address(worker, args.out, token_at(segment, position), column)
        if args.accumulate:
            vectors.add_scaled(out, total, 1.0, count)
        else:
            vectors.copy(out, total, count)

    first_kept = max(segment.first_position, segment.end_position - (args.taps - 1) * args.dilation)
    for position in range(first_kept, segment.end_position):
        source = float_address(worker, args.source, token_at(segment, position), column)
        vectors.copy(_ring_row(args, segment, position) + FLOAT_BYTES * column, source, count)


def convolve(worker: Worker, args: ConvolveArguments) -> None:
    first, end = my_share(worker, 0, (args.source.padded_columns + CONVOLVE_COLUMNS - 1) // CONVOLVE_COLUMNS)
    for piece in range(first, end):
        for index in range(worker.segment_count):
            _convolve_columns(worker, args, segment_at(worker, index), piece * CONVOLVE_COLUMNS)


class DeltaRuleArguments(Record):
    source: BufferView  # [tokens][(2 * key_heads + heads) * columns]: queries, keys, values
    alpha: BufferView  # [tokens][heads]
    beta: BufferView  # [tokens][heads]
    gate: BufferView  # [tokens][heads * columns]
    out: BufferView  # [tokens][heads * columns]
    heads: int
    key_heads: int
    columns: int  # of a head
    neighbours_share_keys: bool
    rate: Address  # float32[heads]
    bias: Address  # float32[heads]
    norm: Address  # float32[columns]
    epsilon: float
    # Of float32[heads][columns / 32][columns][32]: each matrix in strips, which stay in the L1 cache for both passes.
    state_offset_bytes: int
    rows: Scratch  # float32[3][columns]


def _sum_of(partial_sums: list[Variable]) -> Value:
    return reduce(operator.add, (total.value for total in partial_sums))


@staged
def _update_strip(
    out: Pointer, strip: Pointer, query: Pointer, key: Pointer, value: Pointer, rows: Int, decay: Float, beta: Float
) -> None:
    """`strip` is float32[rows][32], `query` and `key` are float32[rows], and `value` and `out` are float32[32]."""
    vector_offsets = range(0, _STRIP_ROW_BYTES, FLOAT_BYTES * simd.LANES)

    def zeroed_sums() -> list[list[Variable]]:
        return [[Variable(constant(out, F32, 0.0, simd.LANES)) for _ in range(_ROWS_AT_ONCE)] for _ in vector_offsets]

    recalled = zeroed_sums()
    results = zeroed_sums()
    with loop(rows, _ROWS_AT_ONCE) as first:
        for offset, partial_sums in zip(vector_offsets, recalled, strict=True):
            for row, total in enumerate(partial_sums):
                held = (strip + (first + row) * _STRIP_ROW_BYTES + offset).load(F32, simd.LANES)
                total.value = simd.fma(held, (key + (first + row) * FLOAT_BYTES).load(F32), total.value)
    changes = [
        ((value + offset).load(F32, simd.LANES) - _sum_of(partial_sums) * decay) * beta
        for offset, partial_sums in zip(vector_offsets, recalled, strict=True)
    ]
    with loop(rows, _ROWS_AT_ONCE) as first:
        for offset, change, partial_sums in zip(vector_offsets, changes, results, strict=True):
            for row, total in enumerate(partial_sums):
                place = strip + (first + row) * _STRIP_ROW_BYTES + offset
                key_part = (key + (first + row) * FLOAT_BYTES).load(F32)
                held = simd.fma(change, key_part, place.load(F32, simd.LANES) * decay)
                place.store(held)
                total.value = simd.fma(held, (query + (first + row) * FLOAT_BYTES).load(F32), total.value)
    for offset, partial_sums in zip(vector_offsets, results, strict=True):
        (out + offset).store(_sum_of(partial_sums))


@compiled
def _advance_head(worker: Worker, args: DeltaRuleArguments, matrix: Address, token: int, head: int) -> None:
    columns = args.columns
    head_bytes = FLOAT_BYTES * columns
    query = worker.private + args.rows
    key = query + head_bytes
    out = key + head_bytes

    key_head = head // (args.heads // args.key_heads) if args.neighbours_share_keys else head % args.key_heads
    source = row_address(worker, args.source, token)
    raw_query = source + key_head * head_bytes
    raw_key = source + (args.key_heads + key_head) * head_bytes
    value = source + (2 * args.key_heads + head) * head_bytes
    vectors.scale(query, raw_query, inverse_rms(raw_query, 1, columns, args.epsilon) / columns**0.5, columns)
    vectors.scale(key, raw_key, inverse_rms(raw_key, 1, columns, args.epsilon), columns)

    alpha = floats_at(row_address(worker, args.alpha, token))[head] + floats_at(args.bias)[head]
    softplus = max(alpha, 0) + math.log1p(vectors.exp(-abs(alpha)))
    decay = vectors.exp(floats_at(args.rate)[head] * softplus)
    beta = floats_at(row_address(worker, args.beta, token))[head]
    for offset in range(0, head_bytes, _STRIP_ROW_BYTES):
        _update_strip(out + offset, matrix + offset * columns, query, key, value + offset, columns, decay, beta)

    vectors.scale_by_weights(out, out, inverse_rms(out, columns, columns, args.epsilon), args.norm, columns)
    vectors.scale_by_weights(out, out, 1.0, float_address(worker, args.gate, token, head * columns), columns)
    write_row(worker, args.out, token, head * columns, out, columns)


def delta_rule(worker: Worker, args: DeltaRuleArguments) -> None:
    matrix_bytes = FLOAT_BYTES * args.columns * args.columns
    first, end = my_share(worker, 0, worker.segment_count * args.heads)
    for task in range(first, end):
        segment_index, head = divmod(task, args.heads)
        segment = segment_at(worker, segment_index)
        matrix = segment.state + args.state_offset_bytes + head * matrix_bytes
        worker.read_bytes += matrix_bytes
        if segment.first_position == 0:
            vectors.fill(matrix, 0.0, args.columns * args.columns)
        for position in range(segment.first_position, segment.end_position):
            _advance_head(worker, args, matrix, token_at(segment, position), head)
