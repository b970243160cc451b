"""The steps that carry a state from one token to the next. Position 0 starts it afresh."""

import math
import operator
from functools import reduce

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.activations import activate
from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.addresses import Record, floats_at, record
from rigtune.engine.kernels.codegen.staging import F32, Float, Int, Pointer, Variable, loop, staged
from rigtune.engine.kernels.steps.rows import BUFFER, inverse_rms, row_address, write_row
from rigtune.engine.kernels.threads.worker import my_share
from rigtune.engine.plan.operations import Activation

# The state is a ring of the latest rows, by position.
CONVOLVE = record("filter taps dilation accumulate state scratch", source=BUFFER, out=BUFFER)
# The state is each head's matrix, in strips of value columns that stay in the L1 cache for both passes.
DELTA_RULE = record(
    "heads key_heads columns neighbours_share_keys rate bias norm state scratch",
    source=BUFFER,
    alpha=BUFFER,
    beta=BUFFER,
    gate=BUFFER,
    out=BUFFER,
    epsilon=np.float32,
)
CONVOLVE_COLUMNS = 128
_STRIP_COLUMNS = 32
_ROWS_AT_ONCE = 2 if simd.LANES < 16 else 4  # separate sums, so that none waits for the one before
_SILU = int(Activation.SILU)


def convolve(worker: Record, step: Record) -> None:
    width, kept, scratch = step.source.padded_columns, (step.taps - 1) * step.dilation, worker.private + step.scratch
    first, end = my_share(worker, 0, (width + CONVOLVE_COLUMNS - 1) // CONVOLVE_COLUMNS)
    for column in range(first * CONVOLVE_COLUMNS, end * CONVOLVE_COLUMNS, CONVOLVE_COLUMNS):
        count = min(CONVOLVE_COLUMNS, width - column)
        for token in range(worker.end_token):
            vectors.fill(scratch, 0.0, count)
            for tap in range(step.taps):
                earlier = token - (step.taps - 1 - tap) * step.dilation
                if earlier >= 0:
                    row = row_address(worker, step.source, earlier)
                elif worker.position + earlier >= 0:
                    row = step.state + (worker.position + earlier) % kept * 4 * width
                else:
                    continue
                vectors.add_products(scratch, row + 4 * column, 1.0, step.filter + 4 * (tap * width + column), count)
            activate(scratch, _SILU, 0.0, count)
            out = row_address(worker, step.out, token) + 4 * column
            if step.accumulate:
                vectors.add_scaled(out, scratch, 1.0, count)
            else:
                vectors.scale(out, scratch, 1.0, count)
        for token in range(max(0, worker.end_token - kept), worker.end_token):
            ring_row = step.state + (worker.position + token) % kept * 4 * width
            vectors.scale(ring_row + 4 * column, row_address(worker, step.source, token) + 4 * column, 1.0, count)


@staged
def _update_strip(
    out: Pointer, state: Pointer, query: Pointer, key: Pointer, value: Pointer, rows: Int, decay: Float, beta: Float
) -> None:
    vectors_wide = range(0, 4 * _STRIP_COLUMNS, 4 * simd.LANES)

    def sums() -> list[list[Variable]]:
        return [
            [Variable(simd.constant(out, F32, 0.0, simd.LANES)) for _ in range(_ROWS_AT_ONCE)] for _ in vectors_wide
        ]

    recalled, results = sums(), sums()
    with loop(rows, _ROWS_AT_ONCE) as first:
        for at, partial in zip(vectors_wide, recalled, strict=True):
            for row, total in enumerate(partial):
                held = (state + (first + row) * (4 * _STRIP_COLUMNS) + at).load(F32, simd.LANES)
                total.value = simd.fma(held, (key + (first + row) * 4).load(F32), total.value)
    changes = [
        ((value + at).load(F32, simd.LANES) - reduce(operator.add, (total.value for total in partial)) * decay) * beta
        for at, partial in zip(vectors_wide, recalled, strict=True)
    ]
    with loop(rows, _ROWS_AT_ONCE) as first:
        for at, change, partial in zip(vectors_wide, changes, results, strict=True):
            for row, total in enumerate(partial):
                place = state + (first + row) * (4 * _STRIP_COLUMNS) + at
                held = simd.fma(change, (key + (first + row) * 4).load(F32), place.load(F32, simd.LANES) * decay)
                place.store(held)
                total.value = simd.fma(held, (query + (first + row) * 4).load(F32), total.value)
    for at, partial in zip(vectors_wide, results, strict=True):
        (out + at).store(reduce(operator.add, (total.value for total in partial)))


def delta_rule(worker: Record, step: Record) -> None:
    columns, head_bytes = step.columns, 4 * step.columns
    query = worker.private + step.scratch
    key, out = query + head_bytes, query + 2 * head_bytes
    first, end = my_share(worker, 0, step.heads)
    for head in range(first, end):
        key_head = head // (step.heads // step.key_heads) if step.neighbours_share_keys else head % step.key_heads
        state = step.state + head * columns * head_bytes
        worker.read_bytes += columns * head_bytes
        if worker.position == 0:
            vectors.fill(state, 0.0, columns * columns)
        for token in range(worker.end_token):
            row = row_address(worker, step.source, token)
            raw_query, raw_key = row + key_head * head_bytes, row + (step.key_heads + key_head) * head_bytes
            vectors.scale(query, raw_query, inverse_rms(raw_query, 1, columns, step.epsilon) / columns**0.5, columns)
            vectors.scale(key, raw_key, inverse_rms(raw_key, 1, columns, step.epsilon), columns)
            alpha = floats_at(row_address(worker, step.alpha, token))[head] + floats_at(step.bias)[head]
            decay = vectors.exp(floats_at(step.rate)[head] * (max(alpha, 0) + math.log1p(vectors.exp(-abs(alpha)))))
            beta = floats_at(row_address(worker, step.beta, token))[head]
            value = row + (2 * step.key_heads + head) * head_bytes
            for at in range(0, head_bytes, 4 * _STRIP_COLUMNS):
                _update_strip(out + at, state + at * columns, query, key, value + at, columns, decay, beta)
            vectors.scale_by_weights(out, out, inverse_rms(out, columns, columns, step.epsilon), step.norm, columns)
            vectors.scale_by_weights(out, out, 1.0, row_address(worker, step.gate, token) + head * head_bytes, columns)
            write_row(worker, step.out, token, head * columns, out, columns)
