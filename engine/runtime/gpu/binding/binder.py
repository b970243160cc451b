"""Collects the steps of one GPU's program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import ceil_div
from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.kernels.buffers import NO_ROWS, ROW_WARPS, Rows
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.values import LANES
from rigtune.engine.cuda.streams import Grid, Stream
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.gpu.experts import CacheBanks, Conveyor
from rigtune.engine.runtime.gpu.flags import StreamFlags
from rigtune.engine.runtime.gpu.layout import Layout
from rigtune.engine.runtime.gpu.store import GpuStore, Tables
from rigtune.engine.runtime.gpu.weights import GpuWeights
from rigtune.engine.runtime.memory.mailboxes import Mailboxes

GridOf = Callable[[int], Grid]  # by the number of tokens
Enqueue = Callable[[range], None]  # by the tokens' indices in the batch


@dataclass(frozen=True)
class LoadedGpu:
    """What all the programs of one GPU share."""

    layout: Layout
    gpu: int
    device: Device
    stream: Stream
    flags: StreamFlags
    weights: GpuWeights
    store: GpuStore
    tables: Tables
    work_address: int
    cache_banks: CacheBanks | None
    conveyor: Conveyor | None


@dataclass(frozen=True)
class GpuStep:
    name: str  # under which `bench --breakdown` counts it
    enqueue: Enqueue
    outputs_only: bool  # it skips the tokens whose logits are not wanted
    link_bytes: int = 0  # that it moves over PCIe for a batch,
    link_bytes_per_token: int = 0  # and beside that


class GpuBinder:
    def __init__(self, loaded: LoadedGpu, kind: Pass, mailboxes: Mailboxes, wait_clocks: NDArray[np.int64]) -> None:
        """`wait_clocks` is pinned, with a row for each Receive: when its wait began, and when it ended."""
        self.loaded = loaded
        self.kind = kind
        self.decoding = kind.phase is Phase.DECODE
        self.mailboxes = mailboxes
        self._wait_clocks = iter(wait_clocks)
        self.steps: list[GpuStep] = []
        self.outputs_only = False
        self.places = loaded.tables.on_device(loaded.tables.places)
        self._work = loaded.layout.work(loaded.gpu, kind)
        self.temporaries = self._work.temporaries

    def rows(self, buffer: Buffer | None) -> Rows:
        if buffer is None:
            return NO_ROWS
        extent = self._work.extents[buffer]
        address = self.loaded.work_address + extent.offset_bytes
        return Rows(address, extent.stride_bytes, buffer.columns, extent.codes_offset_bytes)

    def vector(self, vector: Tensor | None) -> int:
        return self.loaded.weights.address(vector)

    def next_wait_clocks(self) -> int:
        return self.loaded.device.mapped(next(self._wait_clocks).ctypes.data)

    def add(self, name: str, enqueue: Enqueue, link_bytes: int = 0, link_bytes_per_token: int = 0) -> None:
        self.steps.append(GpuStep(name, enqueue, self.outputs_only, link_bytes, link_bytes_per_token))

    def launcher(self, kernel: Kernel, grid: GridOf, shared_bytes: int = 0, **arguments: Any) -> Enqueue:
        launch = self.loaded.device.bind(kernel, arguments, shared_bytes)
        stream = self.loaded.stream
        return lambda tokens: stream.launch(launch, grid(len(tokens)), tokens)

    def launch(self, name: str, kernel: Kernel, grid: GridOf, shared_bytes: int = 0, **arguments: Any) -> None:
        self.add(name, self.launcher(kernel, grid, shared_bytes, **arguments))


def for_each_token(y: int = 1, z: int = 1) -> GridOf:
    return lambda tokens: (tokens, y, z)


def along_rows(columns: int, z: int = 1) -> GridOf:
    """For the kernels whose warps each take 32 columns."""
    return for_each_token(ceil_div(columns, ROW_WARPS * LANES), z)
