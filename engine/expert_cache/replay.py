"""Replays a trace through caches of one size: ours, LRU, and the best that knowledge of the future allows."""

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.expert_cache.banks import Bank
from rigtune.engine.expert_cache.hit_curve import Point
from rigtune.engine.expert_cache.kernels import policy as cache_policy
from rigtune.engine.expert_cache.policy import Policy
from rigtune.engine.expert_cache.traces import Trace
from rigtune.engine.kernels.library import Kernel

_REPLAY = Kernel(cache_policy.replay_keeping_lowest)


class Replay:
    def __init__(self, trace: Trace) -> None:
        self._trace, (tokens, layers, _) = trace, trace.choices.shape
        self._items = trace.choices + np.arange(layers, dtype=np.int32)[:, None] * np.int32(trace.experts)
        self._times = np.arange(self._items.size, dtype=np.int32).reshape(self._items.shape)
        self._next_times, upcoming = np.empty_like(self._times), np.full(layers * trace.experts, self._times.size)
        for token in reversed(range(tokens)):
            self._next_times[token], upcoming[self._items[token]] = upcoming[self._items[token]], self._times[token]

    def point(self, fraction: float, banks: list[Bank]) -> Point:
        """An upload is taken to end before the next token."""
        choices, (tokens, layers, used) = self._trace.choices, self._trace.choices.shape
        policy = Policy(banks, layers, self._trace.experts, used)
        for token in choices:
            policy.filled(policy.learn(token))
        lru, optimal = (sum(self._hits(bank, keys) for bank in banks) for keys in (-self._times, self._next_times))
        lru_uploads = sum(len(bank.members) for bank in banks) * used - lru / tokens
        rate = int(policy.hits.sum()) / choices.size
        return Point(fraction, rate, policy.uploads / tokens, lru / choices.size, lru_uploads, optimal / choices.size)

    def _hits(self, bank: Bank, keys: NDArray[np.int32]) -> int:
        items, keys = (np.ascontiguousarray(array[:, bank.members]) for array in (self._items, keys))
        leaves = 2 ** int(items.max()).bit_length()
        tree, hits = np.full(2 * leaves, np.iinfo(np.int32).min, np.int32), np.zeros(1, np.int64)
        _REPLAY(items.ctypes.data, keys.ctypes.data, items.size, bank.slots, tree.ctypes.data, leaves, hits.ctypes.data)
        return int(hits[0])
