"""Frequency with decay, and an admission test. LRU fails here: a token sweeps every layer before any repeats."""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.expert_cache.banks import Bank
from rigtune.engine.expert_cache.kernels.policy import PolicyState, learn
from rigtune.engine.kernels.codegen.records import Address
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
        # Between two tokens every cache is cold, and these views are then far quicker than calls of NumPy.
        self._address = self._record.ctypes.data
        self._admitted_view = self._admitted.data
        self._admitted_count_view = self._record["admitted_count"].reshape(1).data
        self._slots_view = self.slots.reshape(-1).data
        self._holders_view = self.holders.data

    @cached_property
    def _learn(self) -> Callable[..., None]:
        return LEARN.callable(4)

    def learn(self, choices: Address, tokens: int) -> list[int]:
        """Take some tokens' experts, int32[tokens][layers][used]. Returns the slots that are now to be filled."""
        self._learn(self._address, choices, tokens, self.most_uploading - self.uploading)
        self.tokens += tokens
        return self._started(self._admitted_view[: self._admitted_count_view[0]].tolist())

    def filled(self, slots: list[int]) -> None:
        for slot in slots:
            self._slots_view[self._holders_view[slot]] = slot
        self.uploading -= len(slots)

    def current_scores(self) -> NDArray[np.float32]:
        return self.scores / np.float32(self._record["weight"])

    def start_from(self, scores: NDArray[np.float32]) -> list[int]:
        """Give an empty cache's slots to the items with the highest scores, and return them, hottest first."""
        self.scores[:] = scores
        ranked = np.argsort(-scores, axis=None)[: np.count_nonzero(scores)]
        for bank, (first, end) in enumerate(zip(self.bank_starts, self.bank_starts[1:], strict=False)):
            items = ranked[self.layer_banks[ranked // scores.shape[1]] == bank][: end - first]
            self.holders[first : first + len(items)] = items
            self._claimed[items] = 1
        slots = np.flatnonzero(self.holders >= 0)
        return self._started(slots[np.argsort(-scores.reshape(-1)[self.holders[slots]])].tolist())

    def _started(self, slots: list[int]) -> list[int]:
        self.uploads += len(slots)
        self.uploading += len(slots)
        return slots
