"""Runs the policy on a model's routing, and has GPUs carry it out. With none, it counts the hits there would be.

The table of slots changes only between batches, when no GPU is working: a slot is thus never replaced while in use.
"""

import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Report
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.cuda import compiler
from rigtune.engine.cuda.driver import Device, Driver, GpuError
from rigtune.engine.expert_cache import banks
from rigtune.engine.expert_cache.executor import Executor, Upload, check_room
from rigtune.engine.expert_cache.policy import Policy
from rigtune.engine.expert_cache.self_check import check_bank
from rigtune.engine.kernels.codegen.records import Address
from rigtune.engine.kernels.library import CompileProgress
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.weights import Weights

_IMAGINED_SHARE = 0.1


class CacheLostError(GpuError):
    """The latest batch is spoilt. Later ones run on the CPU alone."""


@dataclass(frozen=True)
class Offload:
    """What the steps of one layer need to hand its hits to a GPU."""

    slots: Address  # int32[experts]: each one's slot, or -1
    exchange: Address
    link: Address
    answers: Address


class ExpertCache:
    def __init__(self, model: ModelFile, plan: Plan, settings: Settings, batch_tokens: int) -> None:
        """Refuses what cannot work. It needs no weights yet, so that this comes before a long load."""
        self.mixtures = banks.require_mixtures(plan)
        self.executors: dict[int, Executor] = {}  # by the index of their GPU among those in use
        self._model = model
        self._devices: list[Device] = []
        self._lost = False
        with ExitStack() as opened:
            if settings.expert_cache != "off" and settings.gpus != "none":
                driver = Driver()
                compiler.require_extra()
                for index in parse_ids(settings.gpus) if settings.gpus else range(driver.gpu_count or 1):
                    self._devices.append(opened.enter_context(closing(Device(driver, index))))
            shares = tuple(device.free_bytes() for device in self._devices) or (1,)
            self.banks = banks.divide(self.mixtures, self._size(settings), settings.cache_layers, shares)
            for gpu, device in enumerate(self._devices):
                check_room(device, [bank for bank in self.banks if bank.gpu == gpu], 0)
            self._resources = opened.pop_all()
        self.size_bytes = sum(bank.size_bytes for bank in self.banks)
        routing = self.mixtures[0].routing
        self.policy = Policy(self.banks, len(self.mixtures), routing.experts, routing.used)
        self.log = np.zeros((batch_tokens, len(self.mixtures), routing.used), np.int32)  # the latest batch's experts

    @property
    def source(self) -> str:
        share = self.size_bytes / banks.expert_bytes(self.mixtures)
        cache = f"a cache of {format_bytes(self.size_bytes)} ({share:.0%} of the experts)"
        source = f"measured: {cache}" if self.executors else f"estimated: what {cache} would have, with no GPU in use"
        return f"{source}, on synthetic routing" if self._model.synthetic else source

    def start(
        self, weights: Weights, arrangement: Arrangement, topology: Topology, allocator: Allocator, report: Report
    ) -> None:
        by_first_slot = dict(zip(self.policy.bank_starts.tolist(), self.banks, strict=False))
        for gpu, device in enumerate(self._devices):
            own = {first: bank for first, bank in by_first_slot.items() if bank.gpu == gpu}
            if not own:
                continue
            report(CompileProgress.of(0, 1))
            node = next((found.node for found in topology.gpus if found.bus_id == device.bus_id), None)
            near = topology.nearest_memory(node, topology.allowed_memory_nodes)
            near_gpu = partial(allocator.on_node, node=near)
            executor = Executor(device, own, self.mixtures, weights, len(self.log), near_gpu)
            self.executors[gpu] = executor
            self._resources.callback(executor.close)
            for first, bank in own.items():
                check_bank(executor, first, bank, self.mixtures, weights)
            report(CompileProgress.of(1, 1))
            executor.start_uploading(list(arrangement.node_cpus.get(near) or topology.allowed_cpus))

    def mixture_index(self, layer: int | None) -> int:
        return [mixture.layer for mixture in self.mixtures].index(layer or 0)

    def offload_of(self, layer: int | None) -> Offload | None:
        """None where no GPU holds experts of that layer."""
        index = self.mixture_index(layer)
        bank = self.policy.layer_banks[index]
        if not self.executors or bank < 0:
            return None
        executor = self.executors[self.banks[bank].gpu]
        return Offload(
            slots=self.policy.slots[index].ctypes.data,
            exchange=executor.exchanges[int(self.policy.bank_starts[bank])],
            link=executor.link.ctypes.data,
            answers=executor.answers.address,
        )

    def after_batch(self, decoded_tokens: int) -> None:
        """Only generated tokens teach the policy: a prompt uses nearly every expert, and would flush it."""
        if self._lost:
            return
        try:
            for executor in self.executors.values():
                executor.check()
        except GpuError as error:
            self._lost = True
            self.policy.slots.fill(-1)
            raise CacheLostError(f"{error} Check sudo dmesg.") from error
        if decoded_tokens:
            self._upload(self.policy.learn(self.log[:decoded_tokens]))
        for executor in self.executors.values():
            self.policy.filled([executor.arrived.popleft() for _ in range(len(executor.arrived))])

    def settle(self) -> None:
        """Wait for the uploads under way, as no token ever does."""
        while self.policy.uploading and not self._lost:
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

    def close(self) -> None:
        self._resources.close()

    def _size(self, settings: Settings) -> str:
        """With the cache off, one is imagined, so that its hit rate can be shown."""
        if settings.expert_cache != "off":
            return settings.expert_cache
        one_expert_share = max(mixture.slot_bytes for mixture in self.mixtures) / banks.expert_bytes(self.mixtures)
        return f"{_IMAGINED_SHARE:.0%}" if one_expert_share < _IMAGINED_SHARE else "100%"

    def _upload(self, slots: NDArray[np.int32]) -> None:
        if not self.executors:
            self.policy.filled(slots)
            return
        for slot in slots.tolist():
            index, expert = divmod(int(self.policy.holders[slot]), self.mixtures[0].routing.experts)
            bank = self.banks[self.policy.layer_banks[index]]
            self.executors[bank.gpu].enqueue(Upload(slot, index, expert))

    def _hot_set_path(self) -> Path:
        return cache_directory() / "hot-experts-1" / f"{self._model.fingerprint}.npy"
