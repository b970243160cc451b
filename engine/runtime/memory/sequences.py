"""Sequences of tokens, and the pool of blocks that they share. This is bookkeeping alone: the stores hold the bytes.

A block may have several holders, and is copied before one of them writes to it.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from rigtune.engine.base.errors import NotEnoughMemoryError
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, UNDOABLE_POSITIONS, chunk_count
from rigtune.engine.runtime.memory.blocks import NO_BLOCK, BlockKind, Ids, PoolSize, Store
from rigtune.engine.runtime.memory.prefix_cache import Prefix, PrefixCache, common_length


@dataclass(eq=False)
class Sequence:
    slot: int  # names its state, and its table of blocks in each store
    turn: int  # tells this use of the slot from all others
    blocks: dict[BlockKind, list[int]]  # by chunk
    tokens: list[int] = field(default_factory=list)  # that have been evaluated. The next one's position is their number
    writable_end: int = 0  # up to this position, it has blocks that are its alone
    continues: bool = False  # it went on from where a conversation was left, and not from an opening that many share
    mark_slot: int | None = None  # where `mark` copies its state to
    marked_length: int | None = None  # of that copy, while it is of these tokens


@dataclass(frozen=True)
class Usage:
    """Each is counted in its own way, so a leak shows as parts that do not add up to the total."""

    running: int  # held by sequences
    cached: int  # held by the prefix cache alone
    free: int
    total: int


@dataclass(frozen=True)
class PoolUsage:
    blocks: Usage  # of both kinds
    checkpoints: Usage
    prefixes: int
    tokens: int  # in the blocks that are held, each of which counts once


class SequencePool:
    def __init__(self, size: PoolSize, stores: list[Store]) -> None:
        self.size = size
        self.needs_checkpoints = size.has_state or size.window > 0  # or else any prefix of a sequence can be reused
        self._stores = stores
        kinds = list(BlockKind) if size.window else [BlockKind.FULL]
        self._block_ids = {kind: Ids(range(size.blocks_of(kind))) for kind in kinds}
        self._sequence_slots = Ids(range(size.sequences))
        self._checkpoint_slots = Ids(range(size.sequences, size.slots))
        self._cache = PrefixCache(self._block_ids, self._checkpoint_slots, can_be_cut=not self.needs_checkpoints)
        self._sequences: list[Sequence] = []
        self._turns = itertools.count()

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._sequences

    def acquire(self) -> Sequence:
        """Return an empty sequence. Fewer than `size.sequences` must be in use."""
        sequence = Sequence(self._sequence_slots.take(), next(self._turns), {kind: [] for kind in self._block_ids})
        self._sequences.append(sequence)
        return sequence

    def release(self, sequence: Sequence) -> None:
        """Its tokens stay, to be read. Only what was given to `remember` can be reused."""
        self._drop_blocks(sequence, 0)
        self._sequences.remove(sequence)
        self._sequence_slots.drop([sequence.slot])
        if sequence.mark_slot is not None:
            self._checkpoint_slots.drop([sequence.mark_slot])

    def remember(self, sequence: Sequence, is_common: bool = False) -> None:
        """Put it in the prefix cache as it is now. A common prefix outlasts the conversation that it opened."""
        tokens = np.array(sequence.tokens, np.int32)
        if not len(tokens):
            return
        if known := self._cache.covering(tokens):
            self._cache.renew(known)
            return
        slot = None
        if self.size.has_state:
            slot = self._take(self._checkpoint_slots)
            self._copy_state(sequence.slot, slot, len(tokens))
        blocks = self._blocks_up_to(sequence, len(tokens))
        self._cache.add(Prefix(tokens, blocks, slot, None if is_common else sequence.turn))
        sequence.writable_end = 0

    def resume(self, sequence: Sequence, tokens: list[int]) -> None:
        """Make it hold as many of the first of these tokens as it, another sequence or the prefix cache can give."""
        source, length = self._best_source(tokens, preferred=sequence)
        if source is sequence or not length:
            self.truncate(sequence, length)
            return
        self.truncate(sequence, 0)
        sequence.tokens = tokens[:length]
        sequence.blocks = self._blocks_up_to(source, length)
        for kind, blocks in sequence.blocks.items():
            self._block_ids[kind].hold(blocks)
            passed = blocks.count(NO_BLOCK)
            for store in self._stores:
                store.map_blocks(kind, sequence.slot, passed, blocks[passed:])
        if self.size.has_state:
            assert source.slot is not None
            self._copy_state(source.slot, sequence.slot, length)

        if isinstance(source, Sequence):
            source.writable_end = 0
        elif self.needs_checkpoints:
            sequence.continues = source.turn is not None
            self._cache.go_on_from(source, sequence.turn)

    def mark(self, sequence: Sequence) -> None:
        """Make sure that `rewind` can come back here from a few tokens on."""
        if not self.size.has_state or sequence.marked_length == len(sequence.tokens):
            return
        if sequence.mark_slot is None:
            sequence.mark_slot = self._take(self._checkpoint_slots)
        sequence.marked_length = len(sequence.tokens)
        self._copy_state(sequence.slot, sequence.mark_slot, sequence.marked_length)

    def rewind(self, sequence: Sequence, length: int) -> None:
        """Keep so many tokens, or fewer if the model cannot go back to exactly there."""
        marked = sequence.marked_length
        if self._reach(sequence, length) == length:
            self.truncate(sequence, length)
        elif marked is not None and marked <= length and self._has_window_at(sequence, marked):
            assert sequence.mark_slot is not None
            self.truncate(sequence, marked)
            self._copy_state(sequence.mark_slot, sequence.slot, marked)
        else:
            self.resume(sequence, sequence.tokens[:length])

    def recover(self, sequence: Sequence, length: int) -> None:
        """As `rewind`, after a batch that failed, and so may have left its state anywhere."""
        tokens = sequence.tokens[:length]
        if self.size.has_state:
            self.truncate(sequence, 0)
        self.resume(sequence, tokens)

    def truncate(self, sequence: Sequence, length: int) -> None:
        """Go back without restoring anything. The next tokens cost what they should, but their logits may be wrong."""
        del sequence.tokens[length:]
        self._drop_blocks(sequence, chunk_count(length))
        if length < (sequence.marked_length or 0):
            sequence.marked_length = None

    def pad_for_timing(self, sequence: Sequence, length: int) -> None:
        """Lengthen one of whole chunks by copies of its last. The next tokens cost what they should, as above."""
        while len(sequence.tokens) < length:
            chunk = len(sequence.tokens) // CHUNK_POSITIONS
            self.prepare(sequence, len(sequence.tokens) + 1)
            for kind, blocks in sequence.blocks.items():
                for store in self._stores:
                    store.copy_block(kind, blocks[chunk - 1], blocks[chunk])
            sequence.tokens += sequence.tokens[-CHUNK_POSITIONS:][: length - len(sequence.tokens)]

    def known_length(self, tokens: list[int]) -> int:
        """How many of the first of these tokens have been evaluated before, whether or not they can be reused."""
        wanted = np.array(tokens, np.int32)
        return max((common_length(prefix.tokens, wanted) for prefix in self._cache.prefixes), default=0)

    def can_hold(self, lengths: dict[Sequence, int]) -> bool:
        """Whether these sequences can all grow so long, at the cost of the prefix cache."""
        if all(length <= sequence.writable_end for sequence, length in lengths.items()):
            return True
        holders = Counter(block for sequence in self._sequences for block in sequence.blocks[BlockKind.FULL])
        needed = len(holders)
        for sequence, length in lengths.items():
            blocks = sequence.blocks[BlockKind.FULL]
            needed += max(0, chunk_count(length) - len(blocks))
            for written in blocks[len(sequence.tokens) // CHUNK_POSITIONS :]:
                if holders[written] > 1:
                    holders[written] -= 1
                    needed += 1
        return needed <= self.size.blocks

    def prepare(self, sequence: Sequence, end: int) -> None:
        """Give it blocks of its own for the positions from its end up to this one."""
        if end <= sequence.writable_end:
            return
        start = len(sequence.tokens)
        for kind, blocks in sequence.blocks.items():
            first_seen = 0
            if kind is BlockKind.WINDOW:
                first_seen = self._first_seen(start)
                passed = self._first_seen(start - UNDOABLE_POSITIONS)
                self._block_ids[kind].drop(blocks[:passed])
                blocks[:passed] = [NO_BLOCK] * passed
            for chunk in range(first_seen, chunk_count(end)):
                if chunk == len(blocks) or blocks[chunk] == NO_BLOCK:  # the second only after `truncate`
                    blocks[chunk : chunk + 1] = [self._open_block(sequence, kind, chunk)]
                elif chunk >= start // CHUNK_POSITIONS:
                    self._unshare(sequence, kind, chunk)
        sequence.writable_end = chunk_count(end) * CHUNK_POSITIONS

    def usage(self) -> PoolUsage:
        """Another thread may call it, and then gets figures that may be a step apart."""
        sequences = list(self._sequences)
        prefixes = list(self._cache.prefixes)
        running = _blocks_held(sequences)
        cached = _blocks_held(prefixes) - running
        free = sum(ids.free_count for ids in self._block_ids.values())
        saved = sum(prefix.slot is not None for prefix in prefixes)
        marked = sum(sequence.mark_slot is not None for sequence in sequences)
        filled: Counter[int] = Counter()  # positions, by block
        holders: list[Sequence | Prefix] = [*sequences, *prefixes]
        for holder in holders:
            for chunk, block in enumerate(list(holder.blocks[BlockKind.FULL])):
                filled[block] = max(filled[block], min(CHUNK_POSITIONS, len(holder.tokens) - chunk * CHUNK_POSITIONS))
        return PoolUsage(
            blocks=Usage(len(running), len(cached), free, self.size.blocks + self.size.window_blocks),
            checkpoints=Usage(marked, saved, self._checkpoint_slots.free_count, self.size.checkpoints),
            prefixes=len(prefixes),
            tokens=filled.total(),
        )

    def _best_source(self, tokens: list[int], preferred: Sequence) -> tuple[Sequence | Prefix, int]:
        wanted = np.array(tokens, np.int32)
        others = [sequence for sequence in self._sequences if sequence is not preferred]
        sources: list[Sequence | Prefix] = [preferred, *reversed(self._cache.prefixes), *others]
        lengths = {source: self._reach(source, common_length(source.tokens, wanted)) for source in sources}
        return max(lengths.items(), key=lambda item: item[1])

    def _reach(self, source: Sequence | Prefix, length: int) -> int:
        """The length, if a sequence can go on from so many of the source's tokens, and otherwise 0."""
        if self.size.has_state and length < len(source.tokens):
            return 0
        return length if self._has_window_at(source, length) else 0

    def _has_window_at(self, source: Sequence | Prefix, position: int) -> bool:
        return not self.size.window or NO_BLOCK not in source.blocks[BlockKind.WINDOW][self._first_seen(position) :]

    def _copy_state(self, source_slot: int, target_slot: int, length: int) -> None:
        for store in self._stores:
            store.copy_state(source_slot, target_slot, length)

    def _first_seen(self, position: int) -> int:
        """The first chunk that a window at this position reaches into."""
        return max(0, position + 1 - self.size.window) // CHUNK_POSITIONS

    def _blocks_up_to(self, source: Sequence | Prefix, length: int) -> dict[BlockKind, list[int]]:
        """Those that a sequence of this length needs."""
        blocks = {kind: held[: chunk_count(length)] for kind, held in source.blocks.items()}
        if self.size.window:
            passed = self._first_seen(length - UNDOABLE_POSITIONS)
            blocks[BlockKind.WINDOW][:passed] = [NO_BLOCK] * passed
        return blocks

    def _drop_blocks(self, sequence: Sequence, first_chunk: int) -> None:
        for kind, blocks in sequence.blocks.items():
            self._block_ids[kind].drop(blocks[first_chunk:])
            del blocks[first_chunk:]
        sequence.writable_end = 0

    def _unshare(self, sequence: Sequence, kind: BlockKind, chunk: int) -> None:
        ids = self._block_ids[kind]
        shared = sequence.blocks[kind][chunk]
        while ids.is_shared(shared) and not ids.free_count and self._cache.prefixes:
            self._cache.evict()
        if not ids.is_shared(shared):
            return
        own = self._open_block(sequence, kind, chunk)
        for store in self._stores:
            store.copy_block(kind, shared, own)
        sequence.blocks[kind][chunk] = own
        ids.drop([shared])

    def _open_block(self, sequence: Sequence, kind: BlockKind, chunk: int) -> int:
        block = self._take(self._block_ids[kind])
        for store in self._stores:
            store.open_block(kind, block, chunk)
            store.map_blocks(kind, sequence.slot, chunk, [block])
        return block

    def _take(self, ids: Ids) -> int:
        while not ids.free_count:
            if not self._cache.prefixes:
                raise NotEnoughMemoryError(
                    f"The sequences need more than the {self.size.blocks * CHUNK_POSITIONS} tokens of the KV pool. "
                    "Lower --parallel, or raise --kv-pool."
                )
            self._cache.evict()
        return ids.take()


def _blocks_held(holders: list[Sequence] | list[Prefix]) -> set[tuple[BlockKind, int]]:
    held = {(kind, block) for holder in holders for kind, blocks in holder.blocks.items() for block in list(blocks)}
    return held - {(BlockKind.WINDOW, NO_BLOCK)}
