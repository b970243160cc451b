"""The table of segments, through which a step finds each token's sequence and its position there."""

from rigtune.engine.kernels.codegen.addresses import viewer
from rigtune.engine.kernels.codegen.records import Address, Record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.threads.worker import Worker


class SegmentView(Record):
    """The positions of one sequence that a batch evaluates.

    A batch holds first every token whose logits are not wanted, and then the others, so that its last steps can skip
    a single run. A segment therefore lies in it as two runs of tokens, of which either may be empty.
    """

    first_position: int
    first_output_position: int
    end_position: int
    first_token: int  # the one at `first_position`, unless that is an output
    first_output_token: int  # the one at `first_output_position`
    kv_chunks: Address  # the sequence's table of the addresses of its KV chunks
    state: Address  # of all that it keeps beside the KV cache


_segment_at = viewer(SegmentView)
_SEGMENT_BYTES = SegmentView.dtype.itemsize


@compiled
def segment_at(worker: Worker, index: int) -> SegmentView:
    return _segment_at(worker.segments + index * _SEGMENT_BYTES)


@compiled
def token_at(segment: SegmentView, position: int) -> int:
    """Return the index in the batch, which is also the token's row in every buffer."""
    if position < segment.first_output_position:
        return segment.first_token + position - segment.first_position
    return segment.first_output_token + position - segment.first_output_position


@compiled
def locate_token(worker: Worker, token: int) -> tuple[int, int]:
    """Return the index of a token's segment, and its position."""
    for index in range(worker.segment_count):
        segment = segment_at(worker, index)
        position = segment.first_position + token - segment.first_token
        if segment.first_position <= position < segment.first_output_position:
            return index, position
        position = segment.first_output_position + token - segment.first_output_token
        if segment.first_output_position <= position < segment.end_position:
            return index, position
    return -1, -1  # every token of a batch is in a segment


@compiled
def first_position_of(worker: Worker, segment: SegmentView) -> int:
    """The first that the step in hand covers."""
    return segment.first_output_position if worker.outputs_only else segment.first_position
