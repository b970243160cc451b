"""Sequences of tokens, each with its own KV chunks and recurrent state, and the pool that they are drawn from."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.runtime.memory.kv_cache import KvCache
from rigtune.engine.runtime.memory.states import States

_CHECKPOINTS_KEPT = 2


class Sequence:
    def __init__(self, index: int, kv_cache: KvCache, states: States) -> None:
        self.tokens: list[int] = []  # that have been evaluated. The next one's position is their number
        self._kv_chunks = kv_cache.chunk_table(index)
        self._undoable_positions = kv_cache.undoable_positions
        state = states.of_sequence(index)
        self._recurrent_state = state[: states.recurrent_bytes]
        self.kv_chunks_address: int = self._kv_chunks.ctypes.data
        self.state_address: int = state.ctypes.data
        self._checkpoints: dict[int, NDArray[np.uint8]] = {}  # by the number of tokens
        self._longest = 0  # since it was last empty

    def reusable_length(self, tokens: list[int]) -> int:
        """How many of these tokens it would hold after rewinding to where they part from its own."""
        shared = min(len(self.tokens), len(tokens))
        for position, (own, other) in enumerate(zip(self.tokens, tokens, strict=False)):
            if own != other:
                shared = position
                break
        return self._reachable_length(shared)

    def checkpoint(self) -> None:
        """Keep a recurrent model's state, so that `rewind` can come back here."""
        if len(self.tokens) in self._checkpoints:
            return
        for stale in sorted(self._checkpoints)[: 1 - _CHECKPOINTS_KEPT]:
            del self._checkpoints[stale]
        self._checkpoints[len(self.tokens)] = self._recurrent_state.copy()

    def rewind(self, length: int) -> None:
        """Keep so many tokens, or fewer if the model cannot go back to exactly there."""
        length = self._reachable_length(length)
        if 0 < length < len(self.tokens) and len(self._recurrent_state):
            self._recurrent_state[:] = self._checkpoints[length]
        self._longest = max(self._longest, len(self.tokens)) if length else 0
        self._checkpoints = {saved: state for saved, state in self._checkpoints.items() if saved <= length}
        del self.tokens[length:]

    def truncate_for_timing(self, length: int) -> None:
        """Go back without restoring anything. The next tokens cost what they should, but their logits may be wrong."""
        del self.tokens[length:]

    def _reachable_length(self, length: int) -> int:
        if len(self._recurrent_state) and length < len(self.tokens):
            length = max((saved for saved in self._checkpoints if saved <= length), default=0)
        window_is_overwritten = max(self._longest, len(self.tokens)) - length > self._undoable_positions
        return 0 if window_is_overwritten else length


class SequencePool:
    """A sequence that is given back keeps its tokens, so that a later prompt can go on from them."""

    def __init__(self, count: int, kv_cache: KvCache, states: States) -> None:
        self._all = [Sequence(index, kv_cache, states) for index in range(count)]
        self._idle = list(self._all)  # the least recently used first

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._all

    @property
    def token_count(self) -> int:
        return sum(len(sequence.tokens) for sequence in self._all)

    def acquire(self, prefix: list[int] | None = None) -> Sequence:
        """Return an idle sequence that holds as much of the prefix as it can, and nothing else."""
        wanted = prefix or []

        def tokens_kept_less_lost(sequence: Sequence) -> int:
            kept = sequence.reusable_length(wanted)
            return kept - (len(sequence.tokens) - kept)

        sequence = max(self._idle, key=tokens_kept_less_lost)
        if tokens_kept_less_lost(sequence) <= 0:  # then it is another conversation, which may only open alike
            sequence = self._idle[0]
        self._idle.remove(sequence)
        sequence.rewind(sequence.reusable_length(wanted))
        return sequence

    def release(self, sequence: Sequence) -> None:
        self._idle.append(sequence)
