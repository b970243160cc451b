"""Attention for prompts: store every token, and then pass runs of queries over the chunks that they see."""

from rigtune.engine.kernels.codegen.addresses import floats_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Record, Scratch
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.chunks import (
    PEAK,
    TOTAL,
    AttentionArguments,
    absorb_chunk,
    begin_queries,
    first_chunk,
    store_position,
    write_result,
)
from rigtune.engine.kernels.steps.segments import SegmentView, first_position_of, locate_token, segment_at, token_at
from rigtune.engine.kernels.threads.tasks import first_task, my_share, next_task
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS


class PromptArguments(Record):
    attention: AttentionArguments
    run_positions: int  # that one task attends for
    partials: Scratch  # a partial result for each query


def store_prompt(worker: Worker, step: PromptArguments) -> None:
    first, end = my_share(worker, 0, step.attention.kv_heads * worker.end_token)
    for task in range(first, end):
        kv_head, token = divmod(task, worker.end_token)
        segment_index, position = locate_token(worker, token)
        store_position(worker, step.attention, segment_at(worker, segment_index), position, kv_head)


@compiled
def _run_count(worker: Worker, step: PromptArguments, segment: SegmentView) -> int:
    positions = segment.end_position - first_position_of(worker, segment)
    return (positions + step.run_positions - 1) // step.run_positions


def attend_prompt(worker: Worker, step: PromptArguments) -> None:
    """A task is one bundle of heads for one run of a segment's positions."""
    attention = step.attention
    bundle = attention.bundle
    partials = worker.private + step.partials
    runs = 0
    for index in range(worker.segment_count):
        runs += _run_count(worker, step, segment_at(worker, index))

    task = first_task(worker, worker.pool, attention.heads // bundle * runs)
    while task >= 0:
        first_head = task // runs * bundle
        kv_head = first_head * attention.kv_heads // attention.heads
        run = runs - 1 - task % runs  # late positions cost most, so they go first
        index = 0
        while run >= _run_count(worker, step, segment_at(worker, index)):
            run -= _run_count(worker, step, segment_at(worker, index))
            index += 1
        segment = segment_at(worker, index)
        first = first_position_of(worker, segment) + run * step.run_positions
        end = min(segment.end_position, first + step.run_positions)
        query_count = (end - first) * bundle

        begin_queries(worker, attention, segment, first, query_count, first_head, partials)
        for chunk in range(first_chunk(attention, first), (end - 1) // CHUNK_POSITIONS + 1):
            absorb_chunk(worker, attention, segment, first, query_count, kv_head, partials, chunk)
        for query in range(query_count):
            partial = partials + query * attention.partial_bytes
            running = floats_at(partial + FLOAT_BYTES * attention.padded_value_columns)
            token = token_at(segment, first + query // bundle)
            write_result(worker, attention, token, first_head + query % bundle, partial, running[PEAK], running[TOTAL])
        task = next_task(worker, worker.pool)
