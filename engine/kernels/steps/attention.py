"""Causal attention over the KV cache, a chunk at a time, with a running softmax.

A chunk's keys are F16 tiles whose rows are positions, and its values are F16 tiles whose columns are positions, so both
products are the ordinary tile product. A bundle is the query heads of one KV head that pass over a chunk together.

A state is one query's progress: its weighted sum of values, then the largest score and the sum of weights so far.
"""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, bytes_at, call_at, floats_at, ints_at, record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.heads import HEAD, copy_padded, normalise_and_rotate, store_key
from rigtune.engine.kernels.steps.rows import BUFFER, inverse_rms, row_address
from rigtune.engine.kernels.threads.worker import first_task, my_share, next_task
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, SPANS
from rigtune.engine.model.layouts import TILE_ROWS

ATTENTION = record(
    "heads kv_heads bundle value_columns padded_value_columns rest_columns state_bytes "
    "query_norm key_norm value_norm sinks window block_positions stores "
    "chunks "  # addresses, by chunk and then KV head
    "home_units home_unit_count "  # span * kv_heads + KV head, for the spans whose chunks this worker's node holds
    "multiply tokens_per_task "
    "row queries scores products states query_list score_list",  # offsets of scratch
    head=HEAD,
    query=BUFFER,
    query_rest=BUFFER,
    key=BUFFER,
    key_rest=BUFFER,
    value=BUFFER,
    kept=BUFFER,
    span_states=BUFFER,
    out=BUFFER,
    scale=np.float32,
)
SCORE_ROW_BYTES = 4 * CHUNK_POSITIONS
_TILE_COLUMN_BYTES = 2 * TILE_ROWS
_NO_SCORE = -1e30


@compiled
def _gather(worker: Record, step: Record, first: Record, rest: Record, token: int, head: int, out: int) -> None:
    columns, rest_columns = step.head.columns - step.rest_columns, step.rest_columns
    copy_padded(out, row_address(worker, first, token) + 4 * (head * columns % first.columns), columns, columns)
    rest_row = row_address(worker, rest, token) + 4 * head * rest_columns
    copy_padded(out + 4 * columns, rest_row, rest_columns, step.head.padded_columns - columns)


@compiled
def _chunk_address(step: Record, chunk: int, kv_head: int) -> int:
    return ints_at(step.chunks)[chunk * step.kv_heads + kv_head]


@compiled
def _value_tile(step: Record, chunk_address: int, column: int) -> int:
    return chunk_address + 2 * CHUNK_POSITIONS * (step.head.columns + column)


@compiled
def _first_chunk(step: Record, position: int) -> int:
    return max(0, position + 1 - step.window) // CHUNK_POSITIONS if step.window else 0


@compiled
def _store(worker: Record, step: Record, token: int, kv_head: int) -> None:
    row, columns, padded_columns = worker.private + step.row, step.value_columns, step.padded_value_columns
    chunk, place = divmod(worker.position + token, CHUNK_POSITIONS)
    address = _chunk_address(step, chunk, kv_head)

    _gather(worker, step, step.key, step.key_rest, token, kv_head, row)
    normalise_and_rotate(step.head, row, step.key_norm, worker.position + token)
    store_key(worker, step.head, row, address, place)

    copy_padded(row, row_address(worker, step.value, token) + 4 * kv_head * columns, columns, padded_columns)
    if step.value_norm:
        vectors.scale(row, row, inverse_rms(row, columns, padded_columns, step.head.epsilon), padded_columns)
    for column in range(0, padded_columns, TILE_ROWS):
        values = _value_tile(step, address, column) + place * _TILE_COLUMN_BYTES
        vectors.store_halves(values, row + 4 * column, TILE_ROWS)


@compiled
def _begin(worker: Record, step: Record, first_token: int, rows: int, first_head: int, states: int) -> None:
    """Set up the queries of one bundle for a run of tokens, a row for each token and query head."""
    for row in range(rows):
        query, token = (
            worker.private + step.queries + 4 * row * step.head.padded_columns,
            first_token + row // step.bundle,
        )
        _gather(worker, step, step.query, step.query_rest, token, first_head + row % step.bundle, query)
        normalise_and_rotate(step.head, query, step.query_norm, worker.position + token)
        vectors.scale(query, query, step.scale, step.head.padded_columns)
        ints_at(worker.private + step.query_list)[row] = query
        ints_at(worker.private + step.score_list)[row] = worker.private + step.scores + row * SCORE_ROW_BYTES
        state = states + row * step.state_bytes
        vectors.fill(state, 0.0, step.state_bytes // 4)
        floats_at(state)[step.padded_value_columns] = _NO_SCORE


@compiled
def _hide_dropped(worker: Record, step: Record, token: int, chunk: int, scores: int) -> bool:
    """Hide the blocks that the indexer left out, if `scores` is given. Returns whether the chunk has any other."""
    kept, size, start = bytes_at(row_address(worker, step.kept, token)), step.block_positions, chunk * CHUNK_POSITIONS
    end, any_kept = min(start + CHUNK_POSITIONS, worker.position + token + 1), False
    for block in range(start // size, (end + size - 1) // size):
        if kept[block]:
            any_kept = True
        elif scores:
            for position in range(max(start, block * size), min(end, (block + 1) * size)):
                floats_at(scores)[position - start] = -np.inf
    return any_kept


@compiled
def _absorb(worker: Record, step: Record, first_token: int, rows: int, kv_head: int, states: int, chunk: int) -> None:
    """Bring one chunk into the states of the rows."""
    if step.block_positions and rows == step.bundle and not _hide_dropped(worker, step, first_token, chunk, 0):
        return
    key_columns, columns = step.head.columns, step.padded_value_columns
    scores, products = worker.private + step.scores, worker.private + step.products
    address = _chunk_address(step, chunk, kv_head)
    first_sees = worker.position + first_token + 1 - chunk * CHUNK_POSITIONS
    filled = min(CHUNK_POSITIONS, first_sees + (rows - 1) // step.bundle)
    scored = (filled + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
    worker.read_bytes += 2 * (scored * key_columns + filled * columns)

    queries = worker.private + step.query_list
    for place in range(0, scored, TILE_ROWS):
        keys = address + 2 * place * key_columns
        call_at(step.multiply, (keys, key_columns, queries, rows, scores + 4 * place, SCORE_ROW_BYTES))

    for row in range(rows):
        row_scores, state = scores + row * SCORE_ROW_BYTES, states + row * step.state_bytes
        sees = first_sees + row // step.bundle
        since = sees - step.window if step.window else 0
        if sees < scored or since > 0:
            vectors.show_only(row_scores, since, sees, scored)
        if step.block_positions:
            _hide_dropped(worker, step, first_token + row // step.bundle, chunk, row_scores)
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
def _finish(worker: Record, step: Record, token: int, head: int, state: int, peak: float, total: float) -> None:
    if step.sinks:
        total += vectors.exp(floats_at(step.sinks)[head] - peak)
    out, factor = floats_at(row_address(worker, step.out, token) + 4 * head * step.value_columns), np.float32(1 / total)
    for column in range(step.value_columns):
        out[column] = floats_at(state)[column] * factor


def store_batch(worker: Record, step: Record) -> None:
    first, end = my_share(worker, 0, step.kv_heads * worker.end_token)
    for index in range(first, end):
        _store(worker, step, index % worker.end_token, index // worker.end_token)


def attend_batch(worker: Record, step: Record) -> None:
    bundle, states = step.bundle, worker.private + step.states
    runs = (worker.end_token - worker.first_token + step.tokens_per_task - 1) // step.tokens_per_task
    task = first_task(worker, worker.team, step.heads // bundle * runs)
    while task >= 0:
        first_head, run = task // runs * bundle, runs - 1 - task % runs  # late tokens cost most, so they go first
        first = worker.first_token + run * step.tokens_per_task
        end = min(worker.end_token, first + step.tokens_per_task)
        rows, last_chunk = (end - first) * bundle, (worker.position + end - 1) // CHUNK_POSITIONS
        _begin(worker, step, first, rows, first_head, states)
        for chunk in range(_first_chunk(step, worker.position + first), last_chunk + 1):
            _absorb(worker, step, first, rows, first_head * step.kv_heads // step.heads, states, chunk)
        for row in range(rows):
            state = states + row * step.state_bytes
            running = floats_at(state + 4 * step.padded_value_columns)
            _finish(worker, step, first + row // bundle, first_head + row % bundle, state, running[0], running[1])
        task = next_task(worker, worker.team)


@compiled
def _first_chunk_of(worker: Record, step: Record, span: int) -> int:
    first = _first_chunk(step, worker.position)
    return first + (span - first) % SPANS


def attend_spans(worker: Record, step: Record) -> None:
    """Attend for one token. Chunks are dealt into fixed spans, so that more workers than heads can share them."""
    group, last_chunk, token = step.heads // step.kv_heads, worker.position // CHUNK_POSITIONS, worker.first_token
    units, unit_count, bundles = ints_at(worker.private + step.states), 0, group // step.bundle
    for index in range(step.home_unit_count):
        units[unit_count] = unit = ints_at(step.home_units)[index]
        if unit >= (last_chunk + 1) * step.kv_heads:
            break
        unit_count += not step.window or _first_chunk_of(worker, step, unit // step.kv_heads) <= last_chunk
    task = first_task(worker, worker.home_crew, unit_count * bundles)
    while task >= 0:
        span, kv_head = divmod(units[task // bundles], step.kv_heads)
        if step.stores and span == last_chunk % SPANS:  # every bundle writes the same bytes, and so waits for no other
            _store(worker, step, token, kv_head)
        first_head = kv_head * group + task % bundles * step.bundle
        states = row_address(worker, step.span_states, span * step.heads + first_head)
        _begin(worker, step, token, step.bundle, first_head, states)
        for chunk in range(_first_chunk_of(worker, step, span), last_chunk + 1, SPANS):
            _absorb(worker, step, token, step.bundle, kv_head, states, chunk)
        task = next_task(worker, worker.home_crew)


def merge_spans(worker: Record, step: Record) -> None:
    columns, merged, start = step.padded_value_columns, worker.private + step.row, _first_chunk(step, worker.position)
    chunks = range(start, min(start + SPANS, worker.position // CHUNK_POSITIONS + 1))  # one of each span in use
    first, end = my_share(worker, 0, step.heads)
    for head in range(first, end):
        peak, total = np.float32(_NO_SCORE), np.float32(0)
        for chunk in chunks:
            state = row_address(worker, step.span_states, chunk % SPANS * step.heads + head)
            peak = max(peak, floats_at(state)[columns])
        vectors.fill(merged, 0.0, columns)
        for chunk in chunks:
            state = row_address(worker, step.span_states, chunk % SPANS * step.heads + head)
            weight = vectors.exp(floats_at(state)[columns] - peak)
            vectors.add_scaled(merged, state, weight, columns)
            total += weight * floats_at(state)[columns + 1]
        _finish(worker, step, worker.first_token, head, merged, peak, total)
