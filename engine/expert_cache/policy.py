"""Frequency with decay, and an admission test. LRU fails here: a token sweeps every layer before any repeats."""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.expert_cache.banks import Bank
from rigtune.engine.expert_cache.kernels import policy as cache_policy
from rigtune.engine.kernels.library import Kernel

LEARN = Kernel(cache_policy.learn)
HALF_LIFE_TOKENS = 24
MARGIN_USES = 1.5  # by which a newcomer must lead the item that it would replace
_UPLOAD_SHARE = 1 / 8  # of a token's experts


class Policy:
    """Slots are numbered through all the banks."""

    def __init__(self, banks: list[Bank], layers: int, experts: int, used: int) -> None:
        self.bank_starts = np.array([0, *accumulate(bank.slots for bank in banks)], np.int64)
        self.layer_banks = np.full(layers, -1, np.int64)
        for index, bank in enumerate(banks):
            self.layer_banks[bank.members] = index
        self.scores, self.slots = np.zeros((layers, experts), np.float32), np.full((layers, experts), -1, np.int32)
        self.holders, self.hits = np.full(self.bank_starts[-1], -1, np.int32), np.zeros(layers, np.int64)
        self.tokens = self.uploads = self.uploading = 0
        self.most_uploading = max(1, int(_UPLOAD_SHARE * layers * used))
        self._claimed = np.zeros(layers * experts, np.uint8)
        self._candidates, self._admitted = np.zeros((2, layers * used), np.int32)
        arrays = (self.layer_banks, self.bank_starts, self.scores, self.slots, self._claimed, self.holders, self.hits)
        addresses = [array.ctypes.data for array in (*arrays, self._candidates, self._admitted)]
        values = (layers, experts, used, *addresses, 0, 1.0, 2 ** (1 / HALF_LIFE_TOKENS), MARGIN_USES)
        self._record = np.array(values, cache_policy.POLICY)

    def learn(self, choices: NDArray[np.int32]) -> NDArray[np.int32]:
        """Take one token's experts, layers x used, and return the slots that are now to be filled."""
        LEARN(self._record.ctypes.data, choices.ctypes.data, self.most_uploading - self.uploading)
        self.tokens += 1
        return self._started(self._admitted[: self._record["admitted_count"]].copy())

    def filled(self, slots: NDArray[np.int32] | list[int]) -> None:
        self.slots.reshape(-1)[self.holders[slots]] = slots
        self.uploading -= len(slots)

    def current_scores(self) -> NDArray[np.float32]:
        return self.scores / np.float32(self._record["weight"])

    def start_from(self, scores: NDArray[np.float32]) -> NDArray[np.int32]:
        """Give an empty cache's slots to the items with the highest scores, and return them, hottest first."""
        self.scores[:] = scores
        ranked = np.argsort(-scores, axis=None)[: np.count_nonzero(scores)]
        for bank, (first, end) in enumerate(zip(self.bank_starts, self.bank_starts[1:], strict=False)):
            items = ranked[self.layer_banks[ranked // scores.shape[1]] == bank][: end - first]
            self.holders[first : first + len(items)], self._claimed[items] = items, 1
        slots = np.flatnonzero(self.holders >= 0).astype(np.int32)
        return self._started(slots[np.argsort(-scores.reshape(-1)[self.holders[slots]])])

    def _started(self, slots: NDArray[np.int32]) -> NDArray[np.int32]:
        self.uploads, self.uploading = self.uploads + len(slots), self.uploading + len(slots)
        return slots
