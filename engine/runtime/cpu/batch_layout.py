"""Turns a batch into the two tables that kernels read."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels.codegen.records import table_of
from rigtune.engine.kernels.steps.segments import SegmentView
from rigtune.engine.runtime.batch import Batch
from rigtune.engine.runtime.cpu.binding.binder import LoadedModel


def rows_by_segment(batch: Batch) -> list[list[int]]:
    """Where `lay_out` puts each token."""
    others = itertools.count()
    outputs = itertools.count(batch.token_count - batch.output_count)
    return [
        [*itertools.islice(others, len(segment.tokens) - segment.outputs), *itertools.islice(outputs, segment.outputs)]
        for segment in batch.segments
    ]


def lay_out(batch: Batch, loaded: LoadedModel) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the token ids, with those whose logits are wanted last, and a SegmentView for each segment."""
    first_output = batch.token_count - batch.output_count
    others: list[int] = []
    outputs: list[int] = []
    views = []
    for segment in batch.segments:
        sequence = segment.sequence
        other_count = len(segment.tokens) - segment.outputs
        view = SegmentView(
            first_position=len(sequence.tokens),
            first_output_position=len(sequence.tokens) + other_count,
            end_position=len(sequence.tokens) + len(segment.tokens),
            first_token=len(others),
            first_output_token=first_output + len(outputs),
            kv_chunks=loaded.kv_cache.table_addresses[sequence.slot],
            state=loaded.states.addresses[sequence.slot],
        )
        views.append(view)
        others += segment.tokens[:other_count]
        outputs += segment.tokens[other_count:]
    return np.array(others + outputs, np.int64), table_of(views)
