"""Replays a trace through caches of one size: ours, LRU, and the best that knowledge of the future allows."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.expert_cache.banks import Bank
from rigtune.engine.expert_cache.hit_curve import Point
from rigtune.engine.expert_cache.kernels.policy import replay_keeping_lowest
from rigtune.engine.expert_cache.policy import Policy
from rigtune.engine.expert_cache.traces import Trace
from rigtune.engine.kernels.library import Kernel

_REPLAY = Kernel(replay_keeping_lowest)


class Replay:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        tokens, layers, _ = trace.choices.shape
        self._items = trace.choices + np.arange(layers, dtype=np.int32)[:, None] * np.int32(trace.experts)
        self._times = np.arange(self._items.size, dtype=np.int32).reshape(self._items.shape)
        self._next_times = np.empty_like(self._times)
        upcoming = np.full(layers * trace.experts, self._times.size)
        for token in reversed(range(tokens)):
            self._next_times[token] = upcoming[self._items[token]]
            upcoming[self._items[token]] = self._times[token]

    def point(self, fraction: float, banks: list[Bank]) -> Point:
        """An upload is taken to end before the next token."""
        choices = self._trace.choices
        tokens, layers, used = choices.shape
        policy = Policy(banks, layers, self._trace.experts, used)
        for token in choices:
            policy.filled(policy.learn(token.ctypes.data, 1))
        lru_hits = sum(self._hits(bank, -self._times) for bank in banks)
        optimal_hits = sum(self._hits(bank, self._next_times) for bank in banks)
        return Point(
            fraction=fraction,
            hit_rate=int(policy.hits.sum()) / choices.size,
            uploads_per_token=policy.uploads / tokens,
            lru=lru_hits / choices.size,
            lru_uploads_per_token=sum(len(bank.members) for bank in banks) * used - lru_hits / tokens,
            optimal=optimal_hits / choices.size,
        )

    def _hits(self, bank: Bank, keys: NDArray[np.int32]) -> int:
        items = np.ascontiguousarray(self._items[:, bank.members])
        keys = np.ascontiguousarray(keys[:, bank.members])
        leaves = 2 ** int(items.max()).bit_length()
        tree = np.full(2 * leaves, np.iinfo(np.int32).min, np.int32)
        hits = np.zeros(1, np.int64)
        _REPLAY(items.ctypes.data, keys.ctypes.data, items.size, bank.slots, tree.ctypes.data, leaves, hits.ctypes.data)
        return int(hits[0])
