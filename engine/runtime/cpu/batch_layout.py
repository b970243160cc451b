"""Turns a batch into the job and the two tables that kernels read.

This runs between two tokens, when the weights have swept the caches, so that a call of NumPy or a new record costs
several microseconds. Integers are therefore written straight into memory that was set aside once.
"""

import itertools
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels.codegen.records import INT_BYTES, Address
from rigtune.engine.kernels.steps.segments import SegmentView
from rigtune.engine.kernels.threads.worker import Job
from rigtune.engine.runtime.batch import Batch
from rigtune.engine.runtime.cpu.binding.binder import LoadedModel

# Every field of both is a 64-bit integer.
_JOB = struct.Struct(f"{Job.dtype.itemsize // INT_BYTES}q")
_SEGMENT = struct.Struct(f"{SegmentView.dtype.itemsize // INT_BYTES}q")


class JobWriter:
    def __init__(self, job: NDArray[Any], capacity: int, loaded: LoadedModel) -> None:
        token_ids = np.zeros(capacity, np.int64)
        segments = np.zeros(loaded.sequence_count * _SEGMENT.size, np.uint8)
        self._job = job.view(np.uint8).data
        self._token_ids = token_ids.data
        self._segments = segments.data
        self._token_ids_address = token_ids.ctypes.data
        self._segments_address = segments.ctypes.data
        self._table_addresses = loaded.kv_cache.table_addresses
        self._state_addresses = loaded.states.addresses

    def write(self, batch: Batch, logits: Address, timed: bool) -> None:
        """The tokens whose logits are wanted go last. Values are in the order of the records' fields."""
        first_output = batch.token_count - batch.output_count
        other = 0
        output = first_output
        for index, segment in enumerate(batch.segments):
            slot = segment.sequence.slot
            first_position = len(segment.sequence.tokens)
            other_count = len(segment.tokens) - segment.outputs
            _SEGMENT.pack_into(
                self._segments,
                index * _SEGMENT.size,
                first_position,
                first_position + other_count,
                first_position + len(segment.tokens),
                other,
                output,
                self._table_addresses[slot],
                self._state_addresses[slot],
            )
            for token in segment.tokens[:other_count]:
                self._token_ids[other] = token
                other += 1
            for token in segment.tokens[other_count:]:
                self._token_ids[output] = token
                output += 1
        _JOB.pack_into(
            self._job,
            0,
            self._token_ids_address,
            batch.token_count,
            first_output,
            self._segments_address,
            len(batch.segments),
            logits,
            timed,
        )


def rows_by_segment(batch: Batch) -> list[list[int]]:
    """Where a job has each token."""
    others = itertools.count()
    outputs = itertools.count(batch.token_count - batch.output_count)
    return [
        [*itertools.islice(others, len(segment.tokens) - segment.outputs), *itertools.islice(outputs, segment.outputs)]
        for segment in batch.segments
    ]
