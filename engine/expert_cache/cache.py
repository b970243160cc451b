"""Runs the policy on a model's routing, and has GPUs carry it out. With none, it counts the hits there would be.

The table of slots changes only between batches, when no GPU is working: a slot is thus never replaced while in use.
"""

import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Progress, Report
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.cuda import compiler
from rigtune.engine.cuda.driver import Device, Driver, GpuError
from rigtune.engine.expert_cache import banks
from rigtune.engine.expert_cache.executor import Executor, check_room
from rigtune.engine.expert_cache.policy import Policy
from rigtune.engine.expert_cache.self_check import check_bank
from rigtune.engine.kernels.library import COMPILING
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.weights import Weights

_IMAGINED_SIZE = "10%"


class CacheLostError(GpuError):
    """The latest batch is spoilt. Later ones run on the CPU alone."""


class ExpertCache:
    def __init__(self, model: ModelFile, plan: Plan, settings: Settings) -> None:
        """Refuses what cannot work. It needs no weights yet, so that this comes before a long load."""
        self._model, self._resources, asked = model, ExitStack(), settings.expert_cache != "off"
        self.mixtures = banks.require_mixtures(plan)
        self._devices: list[Device] = []
        self.executors: dict[int, Executor] = {}  # by the place of their GPU
        self._lost = False
        with ExitStack() as opened:
            if asked and settings.gpus != "none":
                driver = Driver()
                compiler.require_extra()
                for index in parse_ids(settings.gpus) if settings.gpus else range(driver.gpu_count or 1):
                    self._devices.append(device := Device(driver, index))
                    opened.callback(device.close)
            shares = tuple(device.free_bytes() for device in self._devices) or (1,)
            smallest = max(mixture.slot_bytes for mixture in self.mixtures) / banks.expert_bytes(self.mixtures)
            size = settings.expert_cache if asked else _IMAGINED_SIZE if smallest < 0.1 else "100%"
            self.banks = banks.divide(self.mixtures, size, settings.cache_layers, shares)
            for place, device in enumerate(self._devices):
                check_room(device, [bank for bank in self.banks if bank.gpu == place], 0)
            self._resources = opened.pop_all()
        self.size_bytes, routing = sum(bank.slots * bank.slot_bytes for bank in self.banks), self.mixtures[0].routing
        self.policy = Policy(self.banks, len(self.mixtures), routing.experts, routing.used)
        self.log = np.zeros((settings.batch, len(self.mixtures), routing.used), np.int32)  # of the latest batch

    @property
    def source(self) -> str:
        share = self.size_bytes / banks.expert_bytes(self.mixtures)
        cache = f"a cache of {format_bytes(self.size_bytes)} ({share:.0%} of the experts)"
        source = f"measured: {cache}" if self.executors else f"estimated: what {cache} would have, with no GPU in use"
        return source + ", on synthetic routing" * self._model.synthetic

    def start(
        self, weights: Weights, arrangement: Arrangement, topology: Topology, allocator: Allocator, report: Report
    ) -> None:
        for place, device in enumerate(self._devices):
            firsts = self.policy.bank_starts.tolist()
            if not (own := {first: bank for first, bank in zip(firsts, self.banks, strict=False) if bank.gpu == place}):
                continue
            report(Progress(COMPILING, 0, 1))
            node = next((gpu.node for gpu in topology.gpus if gpu.bus_id == device.bus_id), None)
            near = topology.nearest_memory(node, topology.allowed_memory_nodes)
            executor = Executor(
                device, own, self.mixtures, weights, len(self.log), partial(allocator.on_node, node=near)
            )
            self.executors[place] = executor
            self._resources.callback(executor.close)
            for first, bank in own.items():
                check_bank(executor, first, bank, self.mixtures, weights)
            report(Progress(COMPILING, 1, 1))
            executor.start_uploading(list(arrangement.node_cpus.get(near) or topology.allowed_cpus))

    def offloading(self, place: int) -> tuple[Executor, int] | None:
        """The executor of a mixture, and its exchange."""
        if not self.executors or (bank := self.policy.layer_banks[place]) < 0:
            return None
        executor = self.executors[self.banks[bank].gpu]
        return executor, executor.exchanges[int(self.policy.bank_starts[bank])]

    def after_batch(self, decoded: bool) -> None:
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
        if decoded:
            self._upload(self.policy.learn(self.log[0]))
        for executor in self.executors.values():
            self.policy.filled([executor.arrived.popleft() for _ in range(len(executor.arrived))])

    def settle(self) -> None:
        """Wait for the uploads under way, as no token ever does."""
        while self.policy.uploading and not self._lost:
            time.sleep(0.001)
            self.after_batch(decoded=False)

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

    def _upload(self, slots: NDArray[np.int32]) -> None:
        if not self.executors:
            return self.policy.filled(slots)
        for slot in slots.tolist():
            place, expert = divmod(int(self.policy.holders[slot]), self.policy.scores.shape[1])
            self.executors[self.banks[self.policy.layer_banks[place]].gpu].enqueue(slot, place, expert)

    def _hot_set_path(self) -> Path:
        return cache_directory() / "hot-experts-1" / f"{self._model.fingerprint}.npy"
