"""Attention for decoding. Chunks are dealt into fixed splits, so that more workers than heads can share one token.

A unit is one split of one KV head, numbered split * kv_heads + head. All its chunks lie on one node.
"""

from rigtune.engine.kernels.codegen.addresses import ints_at
from rigtune.engine.kernels.codegen.records import Address, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.arguments import AttentionArguments
from rigtune.engine.kernels.steps.attention.chunks import attend_split, first_chunk_of_split
from rigtune.engine.kernels.steps.attention.partials import empty_partials, merge_partials, write_result
from rigtune.engine.kernels.steps.attention.tokens import begin_queries, store_position
from rigtune.engine.kernels.steps.buffers import BufferView, row_address
from rigtune.engine.kernels.steps.segments import locate_token, segment_at, token_at
from rigtune.engine.kernels.threads.tasks import first_task, my_share, next_task
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_SPLITS


class DecodeArguments(Record):
    attention: AttentionArguments
    partials: BufferView  # [tokens * KV_SPLITS * heads] partial results
    node_units: Address  # int64[node_unit_count], rising: the units that this worker's node holds
    node_unit_count: int
    work: Scratch  # int64[segments * node_unit_count][2]: a segment's index, and a unit that it sees
    total: Scratch  # a partial result


@compiled
def _partial(worker: Worker, args: DecodeArguments, token: int, split: int, head: int) -> Address:
    return row_address(worker, args.partials, (token * KV_SPLITS + split) * args.attention.heads + head)


@compiled
def _list_work(worker: Worker, args: DecodeArguments) -> int:
    """Return how many pairs of a segment and a unit this node has."""
    work = ints_at(worker.private + args.work)
    count = 0
    for index in range(worker.segment_count):
        segment = segment_at(worker, index)
        last_chunk = (segment.end_position - 1) // CHUNK_POSITIONS
        for place in range(args.node_unit_count):
            unit = ints_at(args.node_units)[place]
            split = unit // args.attention.kv_heads
            if split > last_chunk:
                break
            if first_chunk_of_split(args.attention, segment.first_position, split) <= last_chunk:
                work[2 * count] = index
                work[2 * count + 1] = unit
                count += 1
    return count


def attend_splits(worker: Worker, args: DecodeArguments) -> None:
    """A task is one bundle of heads over one unit, for each position of a segment in turn."""
    attention = args.attention
    heads_per_kv_head = attention.heads // attention.kv_heads
    bundles = heads_per_kv_head // attention.bundle
    work = ints_at(worker.private + args.work)
    task = first_task(worker, worker.node_group, _list_work(worker, args) * bundles)
    while task >= 0:
        pair, bundle_index = divmod(task, bundles)
        segment = segment_at(worker, work[2 * pair])
        split, kv_head = divmod(work[2 * pair + 1], attention.kv_heads)
        first_head = kv_head * heads_per_kv_head + bundle_index * attention.bundle
        for position in range(segment.first_position, segment.end_position):
            last_chunk = position // CHUNK_POSITIONS
            # Every bundle writes the same bytes, and so waits for no other.
            if attention.stores and split == last_chunk % KV_SPLITS:
                store_position(worker, attention, segment, position, kv_head)
            partials = _partial(worker, args, token_at(segment, position), split, first_head)
            begin_queries(worker, attention, segment, position, attention.bundle, first_head)
            attend_split(worker, attention, segment, position, attention.bundle, kv_head, split, partials)
        task = next_task(worker, worker.node_group)


def merge_splits(worker: Worker, args: DecodeArguments) -> None:
    """Join each query's partial results, in an order that no thread count changes."""
    attention = args.attention
    total = worker.private + args.total
    first, end = my_share(worker, 0, worker.end_token * attention.heads)
    for task in range(first, end):
        token, head = divmod(task, attention.heads)
        _, position = locate_token(worker, token)
        last_chunk = position // CHUNK_POSITIONS
        empty_partials(attention, total, 1)
        for split in range(min(KV_SPLITS, last_chunk + 1)):
            if first_chunk_of_split(attention, position, split) <= last_chunk:
                merge_partials(attention, total, _partial(worker, args, token, split, head), 1)
        write_result(worker, attention, token, head, total)
