"""Causal attention over the KV cache, a chunk at a time, with a running softmax.

A chunk's keys are F16 tiles whose rows are positions, and its values are F16 tiles whose columns are positions, so both
products are the ordinary tile product. All the query heads of a KV head pass over a chunk together.

A state is one query's progress: its weighted sum of values, then the largest score and the sum of weights so far.
"""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.memory import Record, call_at, floats_at, halves_at, ints_at, record
from rigtune.engine.kernels.rows import BUFFER, rms_normalise, row_address
from rigtune.engine.kernels.staging import compiled
from rigtune.engine.kernels.worker import first_task, my_share, next_task
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, SPANS
from rigtune.engine.model.layouts import TILE_ROWS

ATTENTION = record(
    "heads kv_heads key_columns value_columns padded_key_columns padded_value_columns state_bytes "
    "query_norm key_norm rope rope_pairs split_halves "
    "chunks "  # addresses, by chunk and then KV head
    "home_units home_unit_count "  # span * kv_heads + KV head, for the spans whose chunks this worker's node holds
    "multiply tokens_per_task "
    "head halves queries scores products states query_list score_list",  # offsets of scratch
    query=BUFFER,
    key=BUFFER,
    value=BUFFER,
    span_states=BUFFER,
    out=BUFFER,
    scale=np.float32,
    epsilon=np.float32,
)
SCORE_ROW_BYTES = 4 * CHUNK_POSITIONS
_TILE_COLUMN_BYTES = 2 * TILE_ROWS
_NO_SCORE = -1e30


@compiled
def _copy_head(out: int, row: int, head: int, columns: int, padded_columns: int) -> None:
    source, target = floats_at(row + 4 * head * columns), floats_at(out)
    for column in range(columns):
        target[column] = source[column]
    for column in range(columns, padded_columns):
        target[column] = 0


@compiled
def _prepare_head(worker: Record, step: Record, buffer: Record, norm: int, token: int, head: int, out: int) -> None:
    """Normalise and rotate one head of a query or key."""
    _copy_head(out, row_address(worker, buffer, token), head, step.key_columns, step.padded_key_columns)
    if norm:
        rms_normalise(out, out, norm, step.key_columns, step.padded_key_columns, step.epsilon)
    pairs, values = step.rope_pairs, floats_at(out)
    turns = floats_at(step.rope + 8 * pairs * (worker.position + token))  # cosines, then sines
    stride, gap = (1, pairs) if step.split_halves else (2, 1)
    for pair in range(pairs):
        x, y = values[pair * stride], values[pair * stride + gap]
        values[pair * stride] = x * turns[pair] - y * turns[pairs + pair]
        values[pair * stride + gap] = x * turns[pairs + pair] + y * turns[pair]


@compiled
def _chunk_address(step: Record, chunk: int, kv_head: int) -> int:
    return ints_at(step.chunks)[chunk * step.kv_heads + kv_head]


@compiled
def _value_tile(step: Record, chunk_address: int, column: int) -> int:
    return chunk_address + 2 * CHUNK_POSITIONS * (step.key_columns + column)


@compiled
def _store(worker: Record, step: Record, token: int, kv_head: int) -> None:
    head, halves = worker.private + step.head, worker.private + step.halves
    chunk, place = divmod(worker.position + token, CHUNK_POSITIONS)
    address = _chunk_address(step, chunk, kv_head)

    _prepare_head(worker, step, step.key, step.key_norm, token, kv_head, head)
    vectors.store_halves(halves, head, step.padded_key_columns)
    keys = halves_at(address + place // TILE_ROWS * step.key_columns * _TILE_COLUMN_BYTES + 2 * (place % TILE_ROWS))
    for column in range(step.key_columns):
        keys[column * TILE_ROWS] = halves_at(halves)[column]

    _copy_head(head, row_address(worker, step.value, token), kv_head, step.value_columns, step.padded_value_columns)
    for column in range(0, step.padded_value_columns, TILE_ROWS):
        values = _value_tile(step, address, column) + place * _TILE_COLUMN_BYTES
        vectors.store_halves(values, head + 4 * column, TILE_ROWS)


@compiled
def _begin(worker: Record, step: Record, first_token: int, rows: int, kv_head: int, states: int) -> None:
    """Set up the queries of one KV head for a run of tokens, a row for each token and query head."""
    group = step.heads // step.kv_heads
    for row in range(rows):
        query = worker.private + step.queries + 4 * row * step.padded_key_columns
        token, head = first_token + row // group, kv_head * group + row % group
        _prepare_head(worker, step, step.query, step.query_norm, token, head, query)
        vectors.scale(query, query, step.scale, step.padded_key_columns)
        ints_at(worker.private + step.query_list)[row] = query
        ints_at(worker.private + step.score_list)[row] = worker.private + step.scores + row * SCORE_ROW_BYTES
        state = states + row * step.state_bytes
        vectors.fill(state, 0.0, step.state_bytes // 4)
        floats_at(state)[step.padded_value_columns] = _NO_SCORE


@compiled
def _absorb(worker: Record, step: Record, first_token: int, rows: int, kv_head: int, states: int, chunk: int) -> None:
    """Bring one chunk into the states of the rows."""
    group, columns = step.heads // step.kv_heads, step.padded_value_columns
    scores, products = worker.private + step.scores, worker.private + step.products
    address = _chunk_address(step, chunk, kv_head)
    first_sees = worker.position + first_token + 1 - chunk * CHUNK_POSITIONS
    filled = min(CHUNK_POSITIONS, first_sees + (rows - 1) // group)
    scored = (filled + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
    worker.read_bytes += 2 * (scored * step.key_columns + filled * columns)

    queries = worker.private + step.query_list
    for place in range(0, scored, TILE_ROWS):
        keys = address + 2 * place * step.key_columns
        call_at(step.multiply, (keys, step.key_columns, queries, rows, scores + 4 * place, SCORE_ROW_BYTES))

    for row in range(rows):
        row_scores, state = scores + row * SCORE_ROW_BYTES, states + row * step.state_bytes
        if first_sees < scored:
            vectors.hide_from(row_scores, first_sees + row // group, scored)
        running = floats_at(state + 4 * columns)
        peak = vectors.largest(row_scores, running[0], scored)
        if peak > running[0]:
            shrink = vectors.exp(running[0] - peak)
            vectors.scale(state, state, shrink, columns)
            running[0], running[1] = peak, running[1] * shrink
        running[1] += vectors.exponentiate(row_scores, peak, scored)

    weights = worker.private + step.score_list
    for column in range(0, columns, TILE_ROWS):
        values = _value_tile(step, address, column)
        call_at(step.multiply, (values, filled, weights, rows, products + 4 * column, 4 * columns))
    for row in range(rows):
        vectors.add_scaled(states + row * step.state_bytes, products + 4 * row * columns, 1.0, columns)


@compiled
def _finish(worker: Record, step: Record, token: int, head: int, state: int, total: float) -> None:
    out, factor = floats_at(row_address(worker, step.out, token) + 4 * head * step.value_columns), np.float32(1 / total)
    for column in range(step.value_columns):
        out[column] = floats_at(state)[column] * factor


def store_batch(worker: Record, step: Record) -> None:
    first, end = my_share(worker, 0, step.kv_heads * worker.end_token)
    for index in range(first, end):
        _store(worker, step, index % worker.end_token, index // worker.end_token)


def attend_batch(worker: Record, step: Record) -> None:
    group, states = step.heads // step.kv_heads, worker.private + step.states
    runs = (worker.end_token - worker.first_token + step.tokens_per_task - 1) // step.tokens_per_task
    task = first_task(worker, worker.team, step.kv_heads * runs)
    while task >= 0:
        kv_head, run = task // runs, runs - 1 - task % runs  # late tokens cost most, so they go first
        first = worker.first_token + run * step.tokens_per_task
        end = min(worker.end_token, first + step.tokens_per_task)
        rows = (end - first) * group
        _begin(worker, step, first, rows, kv_head, states)
        for chunk in range((worker.position + end - 1) // CHUNK_POSITIONS + 1):
            _absorb(worker, step, first, rows, kv_head, states, chunk)
        for row in range(rows):
            state = states + row * step.state_bytes
            total = floats_at(state)[step.padded_value_columns + 1]
            _finish(worker, step, first + row // group, kv_head * group + row % group, state, total)
        task = next_task(worker, worker.team)


def attend_spans(worker: Record, step: Record) -> None:
    """Attend for one token. Chunks are dealt into fixed spans, so that more workers than heads can share them."""
    group, last_chunk, token = step.heads // step.kv_heads, worker.position // CHUNK_POSITIONS, worker.first_token
    units, unit_count = ints_at(step.home_units), 0
    while unit_count < step.home_unit_count and units[unit_count] < (last_chunk + 1) * step.kv_heads:
        unit_count += 1
    task = first_task(worker, worker.home_crew, unit_count)
    while task >= 0:
        span, kv_head = divmod(units[task], step.kv_heads)
        if span == last_chunk % SPANS:
            _store(worker, step, token, kv_head)
        states = row_address(worker, step.span_states, span * step.heads + kv_head * group)
        _begin(worker, step, token, group, kv_head, states)
        for chunk in range(span, last_chunk + 1, SPANS):
            _absorb(worker, step, token, group, kv_head, states, chunk)
        task = next_task(worker, worker.home_crew)


def merge_spans(worker: Record, step: Record) -> None:
    spans, columns = min(SPANS, worker.position // CHUNK_POSITIONS + 1), step.padded_value_columns
    merged = worker.private + step.head
    first, end = my_share(worker, 0, step.heads)
    for head in range(first, end):
        peak, total = np.float32(_NO_SCORE), np.float32(0)
        for span in range(spans):
            peak = max(peak, floats_at(row_address(worker, step.span_states, span * step.heads + head))[columns])
        vectors.fill(merged, 0.0, columns)
        for span in range(spans):
            state = row_address(worker, step.span_states, span * step.heads + head)
            weight = vectors.exp(floats_at(state)[columns] - peak)
            vectors.add_scaled(merged, state, weight, columns)
            total += weight * floats_at(state)[columns + 1]
        _finish(worker, step, worker.first_token, head, merged, total)
