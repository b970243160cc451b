"""The store that keeps sequences in a GPU's memory, and the tables by which its kernels find their way in a batch."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.units import ceil_div
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.kernels.attention.cache import KvView
from rigtune.engine.cuda.kernels.batch import PLACE_BYTES, PLACE_WORDS, State
from rigtune.engine.cuda.staging.values import LANES
from rigtune.engine.cuda.streams import Stream
from rigtune.engine.model.kv_layout import chunk_count, state_spans
from rigtune.engine.plan.operations import Attention, Operation
from rigtune.engine.runtime.batch import Batch
from rigtune.engine.runtime.gpu.account import SequenceMemory, Shelf
from rigtune.engine.runtime.memory.blocks import BlockKind, PoolSize
from rigtune.engine.runtime.memory.pool_size import kind_of
from rigtune.engine.runtime.memory.regions import Region


class Tables:
    """They are filled in pinned memory, and one copy takes them to the GPU as a batch begins."""

    def __init__(self, shelf: Shelf[str], pinned: Region, device_address: int, pool: PoolSize) -> None:
        self._shelf = shelf
        self._pinned = pinned
        self._device_address = device_address
        shape = (len(BlockKind), pool.sequences, chunk_count(pool.context))
        self.blocks = self._words("blocks")[: np.prod(shape)].reshape(shape)
        self.slots = self._words("slots")  # of the expert cache: [mixtures][experts]
        self.places = self._words("places")

    def on_device(self, table: NDArray[np.int32]) -> int:
        """Return the GPU's address of one of them, or of a part."""
        return self._device_address + table.ctypes.data - self._pinned.address

    def upload(self, stream: Stream, token_count: int) -> None:
        size_bytes = self._shelf["places"] + token_count * PLACE_BYTES
        stream.upload(self._device_address, self._pinned.address, size_bytes)

    def _words(self, name: str) -> NDArray[np.int32]:
        return self._pinned.bytes[self._shelf[name] :].view(np.int32)


def places_of(batch: Batch) -> NDArray[np.int32]:
    """A `Place` for each token, in the order that the CPU gives them: those whose logits are wanted come last."""
    places = np.zeros((batch.token_count, PLACE_WORDS), np.int32)
    token = 0
    output_token = batch.token_count - batch.output_count
    for segment in batch.segments:
        first = len(segment.sequence.tokens)
        end = first + len(segment.tokens)
        first_output = end - segment.outputs
        of_segment = (segment.sequence.slot, first, first_output, end, token, output_token)
        for row, positions in ((token, range(first, first_output)), (output_token, range(first_output, end))):
            places[row : row + len(positions), 0] = positions
            places[row : row + len(positions), 1 : 1 + len(of_segment)] = of_segment
        token += first_output - first
        output_token += segment.outputs
    return places.ravel()


class GpuStore:
    """`blocks.Store` explains the methods. Its copies go on the stream that computes, and so need no waiting."""

    def __init__(self, device: Device, stream: Stream, memory: SequenceMemory, pool: PoolSize, tables: Tables) -> None:
        self._device = device
        self._stream = stream
        self._memory = memory
        self._pool = pool
        self._tables = tables
        self._start = device.allocate(memory.starts.size_bytes)
        # Attention reads whole tiles, and gives what lies past a sequence's end no weight. It must still be finite.
        device.clear(self._start, memory.starts.size_bytes)

    def kv_view(self, op: Attention) -> KvView:
        kind = kind_of(op, self._pool)
        return KvView(
            address=self._block_at(kind, 0) + self._memory.blocks[kind][op.cache_layer],
            block_bytes=self._memory.blocks[kind].size_bytes,
            blocks=self._tables.on_device(self._tables.blocks[kind]),
            chunks=chunk_count(self._pool.context),
            key_squares=ceil_div(op.key_columns, LANES),
            value_squares=ceil_div(op.value_columns, LANES),
        )

    def state(self, op: Operation) -> State:
        return State(self._slot_at(0) + self._memory.slot[op], self._memory.slot.size_bytes)

    def open_block(self, kind: BlockKind, block: int, chunk: int) -> None:
        """All its memory was taken at the start."""

    def copy_block(self, kind: BlockKind, source: int, target: int) -> None:
        self._device.enter()
        size_bytes = self._memory.blocks[kind].size_bytes
        self._stream.copy(self._block_at(kind, target), self._block_at(kind, source), size_bytes)

    def map_blocks(self, kind: BlockKind, slot: int, first_chunk: int, blocks: list[int]) -> None:
        self._tables.blocks[kind, slot, first_chunk : first_chunk + len(blocks)] = blocks

    def copy_state(self, source_slot: int, target_slot: int, length: int) -> None:
        runs: list[range] = []
        for op, offset in self._memory.slot.items():
            for span in state_spans(op, self._pool.context, length):
                start = offset + span.start
                if runs and runs[-1].stop == start:  # most states lie end to end, and are one copy
                    start = runs.pop().start
                runs.append(range(start, offset + span.stop))
        self._device.enter()
        for run in runs:
            self._stream.copy(self._slot_at(target_slot) + run.start, self._slot_at(source_slot) + run.start, len(run))

    def _block_at(self, kind: BlockKind, block: int) -> int:
        return self._start + self._memory.starts[kind] + block * self._memory.blocks[kind].size_bytes

    def _slot_at(self, slot: int) -> int:
        return self._start + self._memory.starts[None] + slot * self._memory.slot.size_bytes
