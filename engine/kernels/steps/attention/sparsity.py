"""Applies the indexer's choice of blocks to a chunk."""

import math

from rigtune.engine.kernels.codegen.addresses import bytes_at, floats_at
from rigtune.engine.kernels.codegen.records import Address
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention.arguments import AttentionArguments
from rigtune.engine.kernels.steps.buffers import row_address
from rigtune.engine.kernels.steps.segments import SegmentView, token_at
from rigtune.engine.kernels.threads.worker import Worker
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS


@compiled
def _blocks_seen(args: AttentionArguments, position: int, chunk: int) -> range:
    """The indexer's blocks that reach into a chunk, up to a position."""
    end = min((chunk + 1) * CHUNK_POSITIONS, position + 1)
    return range(chunk * CHUNK_POSITIONS // args.block_positions, (end - 1) // args.block_positions + 1)


@compiled
def has_kept_block(worker: Worker, args: AttentionArguments, segment: SegmentView, position: int, chunk: int) -> bool:
    kept = bytes_at(row_address(worker, args.kept_blocks, token_at(segment, position)))
    count = 0
    for block in _blocks_seen(args, position, chunk):
        count += kept[block]
    return count > 0


@compiled
def hide_dropped_blocks(
    worker: Worker, args: AttentionArguments, segment: SegmentView, position: int, chunk: int, scores: Address
) -> None:
    kept = bytes_at(row_address(worker, args.kept_blocks, token_at(segment, position)))
    for block in _blocks_seen(args, position, chunk):
        if not kept[block]:
            start = block * args.block_positions - chunk * CHUNK_POSITIONS
            for place in range(max(0, start), min(CHUNK_POSITIONS, start + args.block_positions)):
                floats_at(scores)[place] = -math.inf
