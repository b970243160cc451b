"""What is kept of sequences that have ended, so that later prompts can go on from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rigtune.engine.model.kv_layout import CHUNK_POSITIONS
from rigtune.engine.runtime.memory.blocks import BlockKind, Ids

Tokens = NDArray[np.int32]
MOST_PREFIXES = 256  # each request looks through them all


def common_length(first: ArrayLike, second: ArrayLike) -> int:
    """How many tokens they open with alike."""
    ours = np.asarray(first, np.int32)
    theirs = np.asarray(second, np.int32)
    shortest = min(len(ours), len(theirs))
    differences = np.flatnonzero(ours[:shortest] != theirs[:shortest])
    return int(differences[0]) if len(differences) else shortest


@dataclass(eq=False)
class Prefix:
    tokens: Tokens
    blocks: dict[BlockKind, list[int]]  # by chunk
    slot: int | None  # of its state, if the model has one
    turn: int | None  # the use of a sequence that left it or last went on from it. None if many may share it


class PrefixCache:
    """Each prefix holds its blocks and its slot until it is evicted."""

    def __init__(self, block_ids: dict[BlockKind, Ids], slot_ids: Ids, can_be_cut: bool) -> None:
        self.prefixes: list[Prefix] = []  # the next to be evicted first
        self._block_ids = block_ids
        self._slot_ids = slot_ids
        self._can_be_cut = can_be_cut  # a prefix serves at any length, and not only at its end

    def add(self, prefix: Prefix) -> None:
        """Those that it makes needless go."""
        for kind, blocks in prefix.blocks.items():
            self._block_ids[kind].hold(blocks)
        if self._can_be_cut:
            for old in [old for old in self.prefixes if common_length(old.tokens, prefix.tokens) == len(old.tokens)]:
                self._remove(old)
        self.prefixes.append(prefix)
        if len(self.prefixes) > MOST_PREFIXES:
            self._remove(self.prefixes[0])

    def covering(self, tokens: Tokens) -> Prefix | None:
        """The one that would make a prefix of these tokens needless."""
        for prefix in self.prefixes:
            is_long_enough = self._can_be_cut or len(prefix.tokens) == len(tokens)
            if is_long_enough and common_length(prefix.tokens, tokens) == len(tokens):
                return prefix
        return None

    def renew(self, prefix: Prefix) -> None:
        self.prefixes.remove(prefix)
        self.prefixes.append(prefix)

    def go_on_from(self, prefix: Prefix, turn: int) -> None:
        """Its conversation has moved on, so that one's other checkpoints go before any other conversation's."""
        if prefix.turn is not None:
            self.prefixes.sort(key=lambda other: other.turn != prefix.turn)
            prefix.turn = turn
        self.renew(prefix)

    def evict(self) -> None:
        """Give up as little as can be of the prefix that is wanted least. That may free nothing."""
        prefix = self.prefixes[0]
        blocks = prefix.blocks[BlockKind.FULL]
        if self._can_be_cut and len(blocks) > 1:
            self._block_ids[BlockKind.FULL].drop([blocks.pop()])
            prefix.tokens = prefix.tokens[: len(blocks) * CHUNK_POSITIONS]
        else:
            self._remove(prefix)

    def _remove(self, prefix: Prefix) -> None:
        self.prefixes.remove(prefix)
        for kind, blocks in prefix.blocks.items():
            self._block_ids[kind].drop(blocks)
        if prefix.slot is not None:
            self._slot_ids.drop([prefix.slot])
