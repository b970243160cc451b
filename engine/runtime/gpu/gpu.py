"""One GPU with its part of a model loaded, and the thread that gives it its work."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import GpuHolding, Report
from rigtune.engine.base.units import round_up
from rigtune.engine.cuda.cards import Card
from rigtune.engine.cuda.device import Device
from rigtune.engine.expert_cache.banks import by_first_slot
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.gpu.binding.binder import LoadedGpu
from rigtune.engine.runtime.gpu.experts import CacheBanks, Conveyor, HostExperts
from rigtune.engine.runtime.gpu.flags import flags_for
from rigtune.engine.runtime.gpu.layout import Layout
from rigtune.engine.runtime.gpu.program import GpuProgram
from rigtune.engine.runtime.gpu.store import GpuStore, Tables
from rigtune.engine.runtime.gpu.weights import GpuWeights
from rigtune.engine.runtime.gpu.work import ALIGNMENT_BYTES, padded
from rigtune.engine.runtime.memory.mailboxes import Mailboxes
from rigtune.engine.runtime.memory.regions import Region


@dataclass(frozen=True)
class Neighbourhood:
    """What the host has nearest to a GPU."""

    allocate: Callable[[int], Region]
    cpus: list[int]
    experts: HostExperts


class Gpu:
    """The driver makes a caller wait when its queue is full, and the queue may itself be waiting for the CPU's workers.

    Their first is the runner's own thread, so the launches have another.
    """

    def __init__(
        self, card: Card, layout: Layout, gpu: int, near: Neighbourhood, resources: ExitStack, report: Report
    ) -> None:
        self.programs: dict[Pass, GpuProgram] = {}
        self._near = near
        self._regions: list[Region] = []  # that are pinned, and so must outlive the device
        self.device = device = resources.enter_context(Device(card))
        account = layout.accounts[gpu]
        stream = device.stream()

        table_shelf = layout.tables()
        work_start = device.allocate(account.work_bytes)
        tables = Tables(table_shelf, self.pinned(table_shelf.size_bytes), work_start, layout.pool)
        cache_banks = None
        if account.cache_bytes:
            banks = {first: bank for first, bank in by_first_slot(layout.banks).items() if bank.gpu == gpu}
            cache_banks = resources.enter_context(closing(CacheBanks(device, banks, near.experts, near.cpus)))
        parts = list(layout.parts_on(gpu).values())
        self.loaded = LoadedGpu(
            layout=layout,
            gpu=gpu,
            device=device,
            stream=stream,
            flags=flags_for(device, stream, self.pinned(ALIGNMENT_BYTES).address),
            weights=GpuWeights(device, parts, layout.pool.context, layout.is_resident, report),
            store=GpuStore(device, stream, layout.sequence_memory(gpu), layout.pool, tables),
            tables=tables,
            work_address=work_start + round_up(table_shelf.size_bytes, ALIGNMENT_BYTES),
            cache_banks=cache_banks,
            conveyor=Conveyor(device, account.stream_bytes, near.experts) if account.stream_bytes else None,
        )
        device.synchronise()
        self._launcher = resources.enter_context(ThreadPoolExecutor(1, "rigtune-launch", self._settle_in))

    @property
    def holding(self) -> GpuHolding:
        layout = self.loaded.layout
        account = layout.accounts[self.loaded.gpu]
        holders = {**layout.division.cache_gpus, **layout.division.layer_gpus}
        layers = tuple(sorted(layer for layer, gpu in holders.items() if gpu == self.loaded.gpu))
        return GpuHolding(self.device.card.bus_id, layers, account.weight_bytes, account.kv_bytes, account.cache_bytes)

    @property
    def busy_seconds(self) -> float:
        """So far, apart from its waits for other devices."""
        return sum(program.busy_seconds for program in self.programs.values())

    @property
    def link_bytes(self) -> int:
        """Over PCIe so far, in both directions."""
        uploaded_bytes = self.loaded.cache_banks.uploaded_bytes if self.loaded.cache_banks else 0
        return uploaded_bytes + sum(program.link_bytes for program in self.programs.values())

    def pinned(self, size_bytes: int) -> Region:
        region = self._near.allocate(size_bytes)
        self._regions.append(region)
        self.device.pin(region.address, region.size_bytes)
        return region

    def bind(self, mailboxes: dict[Pass, Mailboxes]) -> None:
        layout = self.loaded.layout
        shape = (layout.capacities[Pass.DECODE], padded(layout.plan.logits.columns))
        size_bytes = 4 * shape[0] * shape[1]
        logits = self.pinned(size_bytes).bytes[:size_bytes].view(np.float32).reshape(shape)
        for kind, own in mailboxes.items():
            self.programs[kind] = GpuProgram(self.loaded, kind, own, logits, self.pinned)

    def start(self, kind: Pass, token_count: int, logits: NDArray[np.float32], timed: bool) -> Future[None]:
        return self._launcher.submit(self.programs[kind].run, token_count, logits, timed)

    def _settle_in(self) -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, self._near.cpus)
        self.device.enter()
