"""Runs the policy on a model's routing, and has GPUs carry it out. With none, it counts the hits there would be.

The table of slots changes only between batches, when no GPU is working: a slot is thus never replaced while in use.
"""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.expert_cache import banks
from rigtune.engine.expert_cache.policy import Policy
from rigtune.engine.kernels.codegen.records import Address
from rigtune.engine.model.file import ModelFile

_IMAGINED_SHARE = 0.1


class Holder(Protocol):
    """One GPU's banks."""

    arrived: deque[int]  # slots whose uploads have ended
    uploaded_bytes: int
    failure: RigtuneError | None

    def enqueue(self, slot: int, mixture: banks.Mixture, expert: int) -> None: ...


def imagined_banks(mixtures: list[banks.Mixture], settings: Settings) -> list[banks.Bank]:
    """With no GPU holding one, a cache is imagined, so that its hit rate can be shown."""
    size = settings.expert_cache
    if size in ("off", "auto"):
        one_expert_share = max(mixture.slot_bytes for mixture in mixtures) / banks.expert_bytes(mixtures)
        size = f"{_IMAGINED_SHARE:.0%}" if one_expert_share < _IMAGINED_SHARE else "100%"
    return banks.divide(mixtures, size, dict.fromkeys(banks.cached_layers(mixtures, settings.cache_layers), 0))


class ExpertCache:
    def __init__(
        self, model: ModelFile, mixtures: list[banks.Mixture], divided: Sequence[banks.Bank], batch_tokens: int
    ) -> None:
        self.mixtures = mixtures
        self.banks = list(divided)
        self.holders: dict[int, Holder] = {}  # by the index of their GPU among those in use
        self.size_bytes = sum(bank.size_bytes for bank in self.banks)
        self._model = model
        self._lost = False
        routing = mixtures[0].routing
        self.policy = Policy(self.banks, len(mixtures), routing.experts, routing.used)
        self.log = np.zeros((batch_tokens, len(mixtures), routing.used), np.int32)  # the latest batch's experts
        self._log_address = self.log.ctypes.data

    @property
    def source(self) -> str:
        share = self.size_bytes / banks.expert_bytes(self.mixtures)
        cache = f"a cache of {format_bytes(self.size_bytes)} ({share:.0%} of the experts)"
        source = f"measured: {cache}" if self.holders else f"estimated: what {cache} would have on a GPU"
        return f"{source}, on synthetic routing" if self._model.synthetic else source

    def mixture_index(self, layer: int | None) -> int:
        return [mixture.layer for mixture in self.mixtures].index(layer or 0)

    def slots_address(self, layer: int | None) -> Address:
        """Of int32[experts]: each one's slot, or -1. None where no GPU holds experts of that layer."""
        index = self.mixture_index(layer)
        if not self.holders or self.policy.layer_banks[index] < 0:
            return 0
        return self.policy.slots[index].ctypes.data

    def abandon(self) -> None:
        """The GPUs are lost, so every expert is the CPU's from now on."""
        self._lost = True
        self.policy.slots.fill(-1)

    def after_batch(self, decoded_tokens: int) -> None:
        """Only generated tokens teach the policy: a prompt uses nearly every expert, and would flush it."""
        if self._lost:
            return
        if decoded_tokens:
            self._upload(self.policy.learn(self._log_address, decoded_tokens))
        for holder in self.holders.values():
            if holder.arrived:
                self.policy.filled([holder.arrived.popleft() for _ in range(len(holder.arrived))])

    def settle(self) -> None:
        """Wait for the uploads under way, as no token ever does."""
        while self.policy.uploading and not self._lost and not any(h.failure for h in self.holders.values()):
            time.sleep(0.001)
            self.after_batch(decoded_tokens=0)

    def load_hot_set(self) -> None:
        with suppress(OSError, ValueError, EOFError):  # it only saves time
            scores = np.load(self._hot_set_path())
            if scores.shape == self.policy.scores.shape and scores.dtype == np.float32 and np.isfinite(scores).all():
                self._upload(self.policy.start_from(scores))

    def save_hot_set(self) -> None:
        if self.policy.tokens:
            with suppress(RigtuneError), replacing(self._hot_set_path()) as new, new.open("wb") as file:
                np.save(file, self.policy.current_scores())

    def _upload(self, slots: list[int]) -> None:
        if not self.holders:
            self.policy.filled(slots)
            return
        for slot in slots:
            index, expert = divmod(int(self.policy.holders[slot]), self.mixtures[0].routing.experts)
            bank = self.banks[self.policy.layer_banks[index]]
            self.holders[bank.gpu].enqueue(slot, self.mixtures[index], expert)

    def _hot_set_path(self) -> Path:
        return cache_directory() / "hot-experts-1" / f"{self._model.fingerprint}.npy"
