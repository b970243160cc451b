"""Frequency with decay, and an admission test. LRU fails here: a token sweeps every layer before any repeats."""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.expert_cache.banks import Bank
from rigtune.engine.expert_cache.kernels.policy import PolicyState, learn
from rigtune.engine.kernels.library import Kernel

LEARN = Kernel(learn)
HALF_LIFE_TOKENS = 24
MARGIN_USES = 1.5  # by which a newcomer must lead the item that it would replace
_UPLOAD_SHARE = 1 / 8  # of a token's experts


class Policy:
    """Slots are numbered through all the banks. `PolicyState` describes the arrays."""

    def __init__(self, banks: list[Bank], layers: int, experts: int, used: int) -> None:
        self.bank_starts = np.array([0, *accumulate(bank.slots for bank in banks)], np.int64)
        self.layer_banks = np.full(layers, -1, np.int64)
        for index, bank in enumerate(banks):
            self.layer_banks[bank.members] = index
        self.scores = np.zeros((layers, experts), np.float32)
        self.slots = np.full((layers, experts), -1, np.int32)
        self.holders = np.full(self.bank_starts[-1], -1, np.int32)
        self.hits = np.zeros(layers, np.int64)
        self.tokens = 0
        self.uploads = 0
        self.uploading = 0
        self.most_uploading = max(1, int(_UPLOAD_SHARE * layers * used))
        self._claimed = np.zeros(layers * experts, np.uint8)
        self._candidates = np.zeros(layers * used, np.int32)
        self._admitted = np.zeros(layers * used, np.int32)
        self._record = PolicyState(
            layers=layers,
            experts=experts,
            used=used,
            layer_banks=self.layer_banks.ctypes.data,
            bank_starts=self.bank_starts.ctypes.data,
            scores=self.scores.ctypes.data,
            slots=self.slots.ctypes.data,
            claimed=self._claimed.ctypes.data,
            holders=self.holders.ctypes.data,
            hits=self.hits.ctypes.data,
            candidates=self._candidates.ctypes.data,
            admitted=self._admitted.ctypes.data,
            growth=2 ** (1 / HALF_LIFE_TOKENS),
            margin=MARGIN_USES,
        ).packed()

    def learn(self, choices: NDArray[np.int32]) -> NDArray[np.int32]:
        """Take the experts of a token, layers x used, or of several. Returns the slots that are now to be filled."""
        tokens = choices.size // len(self._candidates)
        LEARN(self._record.ctypes.data, choices.ctypes.data, tokens, self.most_uploading - self.uploading)
        self.tokens += tokens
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
            self.holders[first : first + len(items)] = items
            self._claimed[items] = 1
        slots = np.flatnonzero(self.holders >= 0).astype(np.int32)
        return self._started(slots[np.argsort(-scores.reshape(-1)[self.holders[slots]])])

    def _started(self, slots: NDArray[np.int32]) -> NDArray[np.int32]:
        self.uploads += len(slots)
        self.uploading += len(slots)
        return slots
