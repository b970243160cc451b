"""Takes a token's heads into attention: its key and value to the cache, and its queries to a worker's scratch."""

import math

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import call_at, floats_at, ints_at
from rigtune.engine.kernels.codegen.prefetch import will_read
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention import i16_codes
from rigtune.engine.kernels.steps.attention.arguments import SCORE_ROW_BYTES, AttentionArguments
from rigtune.engine.kernels.steps.attention.heads import copy_padded, normalise_and_rotate
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, inverse_rms
from rigtune.engine.kernels.steps.segments import SegmentView, token_at
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS

_TOKENS_AHEAD = 4
_LOG2_E = 1 / math.log(2)


@compiled
def chunk_address(args: AttentionArguments, segment: SegmentView, chunk: int, kv_head: int) -> Address:
    return ints_at(segment.kv_chunks)[args.cache.first_entry + chunk * args.kv_heads + kv_head]


@compiled
def _fetch_a_later_token(worker: Worker, buffer: BufferView, token: int, column: int, columns: int) -> None:
    """One head is a short piece of each token's row, which the CPU does not take for a stream."""
    if token + _TOKENS_AHEAD < worker.end_token:
        will_read(float_address(worker, buffer, token + _TOKENS_AHEAD, column), FLOAT_BYTES * columns)


@compiled
def _gather_head(
    worker: Worker, args: AttentionArguments, first: BufferView, rest: BufferView, token: int, head: int, out: Address
) -> None:
    columns = args.head.columns - args.rest_columns
    start = head * columns % first.columns  # a shared head is everyone's
    _fetch_a_later_token(worker, first, token, start, columns)
    copy_padded(out, float_address(worker, first, token, start), columns, columns)
    rest_row = float_address(worker, rest, token, head * args.rest_columns)
    copy_padded(out + FLOAT_BYTES * columns, rest_row, args.rest_columns, args.head.padded_columns - columns)


@compiled
def store_position(worker: Worker, args: AttentionArguments, segment: SegmentView, position: int, kv_head: int) -> None:
    row = worker.private + args.row
    token = token_at(segment, position)
    chunk, place = divmod(position, CHUNK_POSITIONS)
    address = chunk_address(args, segment, chunk, kv_head)

    _gather_head(worker, args, args.key, args.key_rest, token, kv_head, row)
    normalise_and_rotate(args.head, row, args.key_norm, position)
    call_at(args.cache.store_key, (address, place, row, args.head.columns, args.head.padded_columns))

    columns = args.value_columns
    padded_columns = args.padded_value_columns
    _fetch_a_later_token(worker, args.value, token, kv_head * columns, columns)
    copy_padded(row, float_address(worker, args.value, token, kv_head * columns), columns, padded_columns)
    if args.value_norm:
        vectors.scale(row, row, inverse_rms(row, columns, padded_columns, args.head.epsilon), padded_columns)
    call_at(args.cache.store_value, (address + args.cache.values_offset_bytes, place, row, padded_columns))


@compiled
def begin_queries(
    worker: Worker,
    args: AttentionArguments,
    segment: SegmentView,
    first_position: int,
    query_count: int,
    first_head: int,
) -> None:
    """Set up the queries of one bundle for a run of positions."""
    for index in range(query_count):
        position = first_position + index // args.bundle
        head = first_head + index % args.bundle
        query = worker.private + args.queries + FLOAT_BYTES * index * args.head.padded_columns
        _gather_head(worker, args, args.query, args.query_rest, token_at(segment, position), head, query)
        normalise_and_rotate(args.head, query, args.query_norm, position)
        vectors.scale(query, query, args.scale * _LOG2_E, args.head.padded_columns)  # scores are powers of two
        if args.cache.is_quantised:
            vectors.quantise(query, query, args.head.padded_columns)
        if args.cache.has_steps:  # its step goes after its codes, where `multiply_i16_keys` reads it
            floats_at(query)[args.cache.key_columns // 2] = i16_codes.encode_key(query, args.head.padded_columns)
        ints_at(worker.private + args.query_list)[index] = query
        ints_at(worker.private + args.score_list)[index] = worker.private + args.scores + index * SCORE_ROW_BYTES
