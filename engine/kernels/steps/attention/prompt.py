"""Attention for prompts: store every token, and then pass runs of queries over the chunks that they see."""

from rigtune.engine.kernels.codegen.records import Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.arguments import AttentionArguments
from rigtune.engine.kernels.steps.attention.chunks import attend_split, first_chunk_of_split
from rigtune.engine.kernels.steps.attention.partials import empty_partials, merge_partials, write_result
from rigtune.engine.kernels.steps.attention.tokens import begin_queries, store_position
from rigtune.engine.kernels.steps.segments import SegmentView, first_position_of, locate_token, segment_at, token_at
from rigtune.engine.kernels.threads.tasks import first_task, my_share, next_task
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_SPLITS


class PromptArguments(Record):
    attention: AttentionArguments
    task_positions: int  # that one task attends for
    partials: Scratch  # a partial result for each query, over the split in hand
    totals: Scratch  # the same, over the splits before it


def store_prompt(worker: Worker, args: PromptArguments) -> None:
    first, end = my_share(worker, 0, args.attention.kv_heads * worker.end_token)
    for task in range(first, end):
        kv_head, token = divmod(task, worker.end_token)
        segment_index, position = locate_token(worker, token)
        store_position(worker, args.attention, segment_at(worker, segment_index), position, kv_head)


@compiled
def _piece_count(worker: Worker, args: PromptArguments, segment: SegmentView) -> int:
    positions = segment.end_position - first_position_of(worker, segment)
    return (positions + args.task_positions - 1) // args.task_positions


def attend_prompt(worker: Worker, args: PromptArguments) -> None:
    """A task is one bundle of heads for one piece of a segment's positions."""
    attention = args.attention
    bundle = attention.bundle
    partials = worker.private + args.partials
    totals = worker.private + args.totals
    pieces = 0
    for index in range(worker.segment_count):
        pieces += _piece_count(worker, args, segment_at(worker, index))

    task = first_task(worker, worker.pool, attention.heads // bundle * pieces)
    while task >= 0:
        first_head = task // pieces * bundle
        kv_head = first_head * attention.kv_heads // attention.heads
        piece = pieces - 1 - task % pieces  # late positions cost most, so they go first
        index = 0
        while piece >= _piece_count(worker, args, segment_at(worker, index)):
            piece -= _piece_count(worker, args, segment_at(worker, index))
            index += 1
        segment = segment_at(worker, index)
        first = first_position_of(worker, segment) + piece * args.task_positions
        end = min(segment.end_position, first + args.task_positions)
        query_count = (end - first) * bundle

        begin_queries(worker, attention, segment, first, query_count, first_head)
        empty_partials(attention, totals, query_count)
        last_chunk = (end - 1) // CHUNK_POSITIONS
        for split in range(min(KV_SPLITS, last_chunk + 1)):
            if first_chunk_of_split(attention, first, split) <= last_chunk:
                attend_split(worker, attention, segment, first, query_count, kv_head, split, partials)
                merge_partials(attention, totals, partials, query_count)
        for query in range(query_count):
            token = token_at(segment, first + query // bundle)
            write_result(
                worker, attention, token, first_head + query % bundle, totals + query * attention.partial_bytes
            )
        task = next_task(worker, worker.pool)
