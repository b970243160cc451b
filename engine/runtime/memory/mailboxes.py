"""The host memory through which devices make their transfers: a mailbox for each buffer, and a flag for each transfer.

The sender fills the mailboxes and raises the flag, and the receiver waits for it. Flags are lowered between batches.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from rigtune.engine.base.units import round_up
from rigtune.engine.model.layouts import SUB_BLOCK_COLUMNS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.transfers import CPU, Send, Transfer
from rigtune.engine.runtime.memory.regions import Region

_FLAG_BYTES = 128  # cache lines of its own


class Mailbox(NamedTuple):
    """[tokens][padded columns] of floats."""

    address: int
    stride_bytes: int


class Mailboxes:
    """Those of one program. Each lies on the node of the GPU that uses it."""

    def __init__(self, parts: Iterable[Plan], tokens: int, near_gpu: Callable[[int, int], Region]) -> None:
        """`near_gpu` takes a GPU and a size in bytes."""
        transfers = [op.transfer for part in parts for op in part.operations if isinstance(op, Send)]
        used_bytes: Counter[int] = Counter()
        self._flag_offsets = {}
        for transfer in transfers:
            self._flag_offsets[transfer.number] = used_bytes[_gpu_of(transfer)]
            used_bytes[_gpu_of(transfer)] += _FLAG_BYTES
        flag_bytes = dict(used_bytes)

        self._offsets: dict[object, int] = {}
        for transfer in transfers:
            for buffer in transfer.buffers:
                if _key(transfer, buffer) not in self._offsets:
                    self._offsets[_key(transfer, buffer)] = used_bytes[_gpu_of(transfer)]
                    used_bytes[_gpu_of(transfer)] += tokens * row_bytes(buffer)
        self.regions = {gpu: near_gpu(gpu, size_bytes) for gpu, size_bytes in used_bytes.items()}
        self._flags = {
            gpu: region.bytes[: flag_bytes[gpu]].view(np.int64)[:: _FLAG_BYTES // 8]
            for gpu, region in self.regions.items()
        }

    def flag(self, transfer: Transfer) -> int:
        """The address of an int64. A GPU sees only its low half."""
        return self.regions[_gpu_of(transfer)].address + self._flag_offsets[transfer.number]

    def mailbox(self, transfer: Transfer, buffer: Buffer) -> Mailbox:
        address = self.regions[_gpu_of(transfer)].address + self._offsets[_key(transfer, buffer)]
        return Mailbox(address, row_bytes(buffer))

    def lower_flags(self) -> None:
        for flags in self._flags.values():
            flags.fill(0)

    def release_all(self) -> None:
        """End every wait, after a failure. Receivers find what an earlier batch left, which is wrong but harmless."""
        for flags in self._flags.values():
            flags.fill(1)

    def answer_with_zeros(self) -> None:
        """For GPUs that only helped with experts, and are gone: the CPU then never waits, and adds nothing."""
        for region in self.regions.values():
            region.bytes.fill(0)
        self.release_all()


def row_bytes(buffer: Buffer) -> int:
    return 4 * round_up(buffer.columns, SUB_BLOCK_COLUMNS)


def _gpu_of(transfer: Transfer) -> int:
    return transfer.source if transfer.target == CPU else transfer.target


def _key(transfer: Transfer, buffer: Buffer) -> object:
    return (transfer.source, transfer.target, buffer) if transfer.is_exchange else (transfer.number, buffer)
