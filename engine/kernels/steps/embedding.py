"""The steps that look tokens up in tables."""

from numba import int64, uint64

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import call_at, floats_at, ints_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, row_address
from rigtune.engine.kernels.steps.segments import SegmentView, locate_token, segment_at, token_at
from rigtune.engine.kernels.threads.tasks import my_share
from rigtune.engine.kernels.threads.worker import Worker


class Table(Record):
    """Rows as the file holds them."""

    address: Address
    row_bytes: int
    columns: int
    expand: Address  # the kernel that turns a row into floats


class EmbedArguments(Record):
    table: Table
    out: BufferView  # [tokens][a multiple of the table's columns]
    scale: float


def embed(worker: Worker, args: EmbedArguments) -> None:
    table = args.table
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        row = table.address + ints_at(worker.token_ids)[token] * table.row_bytes
        out = row_address(worker, args.out, token)
        for column in range(0, args.out.columns, table.columns):
            call_at(table.expand, (out + FLOAT_BYTES * column, row, table.columns))
        vectors.scale(out, out, args.scale, args.out.padded_columns)


class EmbedNgramsArguments(Record):
    table: Table
    out: BufferView  # [tokens][heads * the table's columns]
    heads: int
    heads_per_length: int  # so many hash two tokens, the next as many three, and so on
    multipliers: Address  # uint64[longest n-gram], the newest token's first
    first_rows: Address  # int64[heads]: where each head's part of the table starts
    row_counts: Address  # int64[heads]
    boundary: int  # a token id
    scale: Address  # float32[1], or none
    state_offset_bytes: int  # of int64[context]: the sequence's token ids


@compiled
def _token_id(worker: Worker, args: EmbedNgramsArguments, segment: SegmentView, position: int) -> int:
    if position >= segment.first_position:  # another worker may not have stored it yet
        return ints_at(worker.token_ids)[token_at(segment, position)]
    return ints_at(segment.state + args.state_offset_bytes)[position]


@compiled
def _hash(worker: Worker, args: EmbedNgramsArguments, segment: SegmentView, position: int, length: int) -> int:
    multipliers = ints_at(args.multipliers)
    mixed = _token_id(worker, args, segment, position) * multipliers[0]
    past_boundary = False
    for back in range(1, length):
        earlier = args.boundary
        if not past_boundary and back <= position:
            earlier = _token_id(worker, args, segment, position - back)
        past_boundary = earlier == args.boundary
        mixed ^= earlier * multipliers[back]
    return mixed


def embed_ngrams(worker: Worker, args: EmbedNgramsArguments) -> None:
    table = args.table
    first, end = my_share(worker, 0, worker.end_token * args.heads)  # each lookup may wait for the disk
    for task in range(first, end):
        token, head = divmod(task, args.heads)
        segment_index, position = locate_token(worker, token)
        segment = segment_at(worker, segment_index)
        ints_at(segment.state + args.state_offset_bytes)[position] = ints_at(worker.token_ids)[token]

        mixed = _hash(worker, args, segment, position, head // args.heads_per_length + 2)
        row = ints_at(args.first_rows)[head] + int64(uint64(mixed) % uint64(ints_at(args.row_counts)[head]))
        out = float_address(worker, args.out, token, head * table.columns)
        call_at(table.expand, (out, table.address + row * table.row_bytes, table.columns))
        if args.scale:
            for column in range(table.columns):
                floats_at(out)[column] *= floats_at(args.scale)[0]
