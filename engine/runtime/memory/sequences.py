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

    def shared_length(self, tokens: list[int]) -> int:
        """How many of its first tokens are also these tokens' first."""
        for position, (own, other) in enumerate(zip(self.tokens, tokens, strict=False)):
            if own != other:
                return position
        return min(len(self.tokens), len(tokens))

    def checkpoint(self) -> None:
        """Keep a recurrent model's state, so that `rewind` can come back here."""
        for stale in sorted(self._checkpoints)[: 1 - _CHECKPOINTS_KEPT]:
            del self._checkpoints[stale]
        self._checkpoints[len(self.tokens)] = self._recurrent_state.copy()

    def rewind(self, length: int) -> None:
        """Keep so many tokens, or fewer if the model cannot go back to exactly there."""
        self._longest = max(self._longest, len(self.tokens))
        if len(self._recurrent_state) and length < len(self.tokens):
            length = max((saved for saved in self._checkpoints if saved <= length), default=0)
            if length:
                self._recurrent_state[:] = self._checkpoints[length]
        if length == 0 or self._longest - length > self._undoable_positions:
            length = 0
            self._longest = 0
        self._checkpoints = {saved: state for saved, state in self._checkpoints.items() if saved <= length}
        del self.tokens[length:]

    def truncate_for_timing(self, length: int) -> None:
        """Go back without restoring anything. The next tokens cost what they should, but their logits may be wrong."""
        del self.tokens[length:]


class SequencePool:
    """A sequence that is given back keeps its tokens, so that a later prompt can go on from them."""

    def __init__(self, count: int, kv_cache: KvCache, states: States) -> None:
        self._all = [Sequence(index, kv_cache, states) for index in range(count)]
        self._idle = list(self._all)

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._all

    @property
    def token_count(self) -> int:
        return sum(len(sequence.tokens) for sequence in self._all)

    def acquire(self, prefix: list[int] | None = None) -> Sequence:
        """Return an idle sequence that holds as much of the prefix as it can, and nothing else."""
        wanted = prefix or []

        def tokens_kept_less_lost(sequence: Sequence) -> int:
            kept = sequence.shared_length(wanted)
            return kept - (len(sequence.tokens) - kept)

        sequence = max(self._idle, key=tokens_kept_less_lost)
        self._idle.remove(sequence)
        sequence.rewind(sequence.shared_length(wanted))
        return sequence

    def release(self, sequence: Sequence) -> None:
        self._idle.append(sequence)
