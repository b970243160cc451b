"""The terms in which sequences are kept: numbered blocks and slots, and the stores that hold their bytes."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

NO_BLOCK = -1  # in the place of one that a window has passed


class BlockKind(IntEnum):
    """A block is one chunk of positions, for every KV head of every layer of its kind. Each kind has its own ids."""

    FULL = 0  # layers that keep every position
    WINDOW = 1  # layers that keep only a sliding window


@dataclass(frozen=True)
class PoolSize:
    """Block ids and slots count from 0. Slots below `sequences` are the sequences' own, and the rest checkpoints'."""

    context: int  # the most tokens in a sequence
    sequences: int
    blocks: int
    window: int = 0  # the widest among the layers of that kind, in positions
    window_blocks: int = 0
    has_state: bool = False  # beside the KV cache. It cannot go back to an earlier position
    checkpoints: int = 0  # slots, so there are none without a state

    @property
    def slots(self) -> int:
        return self.sequences + self.checkpoints

    def blocks_of(self, kind: BlockKind) -> int:
        return self.window_blocks if kind is BlockKind.WINDOW else self.blocks


class Store(Protocol):
    """Holds the KV cache and the states of some of a plan's operations. It is called only between batches.

    Nothing is ever cleared: kernels ignore what lies past a sequence's end, and start a state afresh at position 0.
    """

    def open_block(self, kind: BlockKind, block: int, chunk: int) -> None:
        """A free block is about to be written. It holds this chunk until it is opened again."""

    def copy_block(self, kind: BlockKind, source: int, target: int) -> None:
        """The target has just been opened. Only a benchmark copies a block into one for another chunk."""

    def map_blocks(self, kind: BlockKind, slot: int, first_chunk: int, blocks: list[int]) -> None:
        """From now on the sequence in this slot finds a run of its chunks in these blocks."""

    def copy_state(self, source_slot: int, target_slot: int, length: int) -> None:
        """The state is that of a sequence of so many tokens."""


class Ids:
    """Counts the holders of each id. The lowest free one goes first, so that the highest are never touched."""

    def __init__(self, ids: range) -> None:
        self._free = list(ids)  # a heap
        self._holders: dict[int, int] = {}

    @property
    def free_count(self) -> int:
        return len(self._free)

    def is_shared(self, number: int) -> bool:
        return self._holders[number] > 1

    def take(self) -> int:
        number = heapq.heappop(self._free)
        self._holders[number] = 1
        return number

    def hold(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number != NO_BLOCK:
                self._holders[number] += 1

    def drop(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number == NO_BLOCK:
                continue
            self._holders[number] -= 1
            if not self._holders[number]:
                del self._holders[number]
                heapq.heappush(self._free, number)
