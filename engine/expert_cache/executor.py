"""One GPU's part of the cache: its banks, the launches that compute their hits, and the thread that fills them."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.units import format_bytes, round_up
from rigtune.engine.cuda import arithmetic, compiler
from rigtune.engine.cuda.driver import Device, GpuError
from rigtune.engine.cuda.launches import PRODUCT_PARAMETERS, SUM, SUM_PARAMETERS, WARPS, Role
from rigtune.engine.expert_cache.banks import Bank, Mixture, matrix_bytes
from rigtune.engine.expert_cache.kernels import offload
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.model.layouts import TILE_ROWS, tile_bytes, tile_count
from rigtune.engine.runtime.memory.regions import Region
from rigtune.engine.runtime.memory.weights import Weights

START = Kernel(offload.start)
_CALLS = ("cuCtxSetCurrent", "cuMemcpyHtoDAsync_v2", "cuLaunchKernel", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize")
_HEADROOM_BYTES = 64 * 2**20  # for the kernels, and the driver's rounding


def check_room(device: Device, banks: list[Bank], working_bytes: int) -> None:
    size_bytes, free_bytes = sum(bank.slots * bank.slot_bytes for bank in banks), device.free_bytes()
    if banks and size_bytes + working_bytes + _HEADROOM_BYTES > free_bytes:
        raise InputError(
            f"GPU {device.index} has {format_bytes(free_bytes)} free, and its part of the cache needs "
            f"{format_bytes(size_bytes)} and {format_bytes(working_bytes + _HEADROOM_BYTES)} to work in. "
            "Lower --expert-cache."
        )


class Executor:
    def __init__(
        self,
        device: Device,
        banks: dict[int, Bank],
        mixtures: list[Mixture],
        weights: Weights,
        tokens: int,
        near_gpu: Callable[[int], Region],
    ) -> None:
        """`banks` are by their first slots. `near_gpu` allocates on the GPU's node."""
        self.device, self._banks, self._mixtures, self._weights = device, banks, mixtures, weights
        self.arrived, self.uploaded_bytes = deque[int](), 0
        self._error: GpuError | None = None
        self._kept: list[Any] = []  # the driver and the steps hold their addresses
        own = [mixtures[bank.members[0]] for bank in banks.values()]
        hits, self.row_bytes = tokens * own[0].routing.used, 4 * round_up(own[0].linears[0].weight.columns, TILE_ROWS)
        sizes = {"request": tokens * self.row_bytes + 4 * (tokens + 1 + offload.HIT_WORDS * hits)}
        sizes |= {"hidden": 4 * hits * TILE_ROWS * max(tile_count(mixture.linears[0].weight) for mixture in own)}
        sizes |= {"rows": hits * self.row_bytes, "answers": tokens * self.row_bytes}
        check_room(device, list(banks.values()), sum(sizes.values()))

        def pinned(size_bytes: int) -> Region:
            device.pin((region := near_gpu(size_bytes)).address, region.size_bytes)
            return region

        self.request, self.answers = pinned(sizes["request"]), pinned(sizes["answers"])
        self._staging = pinned(max(mixture.slot_bytes for mixture in own))
        self._buffers = {name: device.allocate(size_bytes) for name, size_bytes in sizes.items()}
        self._upload_stream, self._uploaded = device.stream(), device.event()
        calls = map(device.driver.address_of, _CALLS)
        self.link = np.array((device.context, device.stream(), *calls, 0, 0, self.answers.address), offload.LINK)
        self._offsets = np.zeros(2, np.int64)  # of the first hits and the hits in a request, which its size decides
        types = dict.fromkeys(linear.weight.type for mixture in own for linear in mixture.linears)
        self._functions = {
            n: device.function(compiler.image_of(n, device.capability), compiler.ENTRY) for n in (*types, SUM)
        }
        self._tables = {name: self._constant(arithmetic.code_table(name)) for name in types}
        self._numbers = self._constant(arithmetic.numbers())
        self._addresses = {first: device.allocate(bank.slots * bank.slot_bytes) for first, bank in banks.items()}
        self.exchanges = {first: self._exchange(first, mixture) for first, mixture in zip(banks, own, strict=True)}
        self._queue: SimpleQueue[tuple[int, int, int] | None] = SimpleQueue()
        self._closing, self._thread = (
            False,
            threading.Thread(target=self._fill_slots, name="rigtune-upload", daemon=True),
        )

    def start_uploading(self, cpus: list[int]) -> None:
        self._thread.start()
        with suppress(OSError):
            os.sched_setaffinity(self._thread.native_id or 0, cpus)

    def enqueue(self, slot: int, place: int, expert: int) -> None:
        self._queue.put((slot, place, expert))

    def fill(self, slot: int, place: int, expert: int) -> None:
        mixture, staging = self._mixtures[place], self._staging.bytes
        for linear, offset in zip(mixture.linears, mixture.offsets, strict=False):
            end = offset + matrix_bytes(linear)
            self._weights.copy_expert(linear.weight, expert, staging[offset:end])
            if linear.bias:
                bias = self._weights.vectors[linear.bias][expert].view(np.uint8)
                staging[end : end + len(bias)] = bias
        first = max(first for first in self._banks if first <= slot)
        target = self._addresses[first] + (slot - first) * mixture.slot_bytes
        self.device.upload(target, self._staging.address, mixture.slot_bytes, self._upload_stream, self._uploaded)

    def compute(self, slot: int, row: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the answer of the expert in a bank's first slot, by the same launches as a token's."""
        floats, columns = self.request.bytes.view(np.float32), self.row_bytes // 4
        floats[: len(row)] = row
        floats.view(np.int32)[columns : columns + 4], floats[columns + 4] = (0, 1, 0, slot), 1
        START(self.exchanges[slot], 1, 1)
        self.check()
        self.device.driver.call("cuStreamSynchronize", int(self.link["stream"]))
        self.link["busy"] = False
        return self.answers.bytes.view(np.float32)[: len(row)].copy()

    def check(self) -> None:
        if self._error:
            raise self._error
        self.device.driver.check(int(self.link["status"]), "computing experts")

    def close(self) -> None:
        self._closing = True
        self._queue.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _fill_slots(self) -> None:
        try:
            while (order := self._queue.get()) and not self._closing:
                self.fill(*order)
                self.uploaded_bytes += self._mixtures[order[1]].slot_bytes
                self.arrived.append(order[0])
        except GpuError as error:
            self._error = error

    def _constant(self, values: NDArray[Any]) -> int:
        address = self.device.allocate(values.nbytes)
        self.device.upload(address, values.ctypes.data, values.nbytes, self._upload_stream, self._uploaded)
        return address

    def _keep(self, table: NDArray[Any]) -> int:
        self._kept.append(table)
        return table.ctypes.data

    def _parameters(self, kinds: dict[str, str], **values: float) -> int:
        moving = {"firsts": self._offsets.ctypes.data, "hits": self._offsets.ctypes.data + 8}
        cells = (
            moving.get(name) or self._keep(np.array(values[name], np.float64 if kind == "float64" else np.uint64))
            for name, kind in kinds.items()
        )
        return self._keep(np.array(list(cells), np.uint64))

    def _exchange(self, first_slot: int, mixture: Mixture) -> int:
        request, hidden, rows, answers = self._buffers.values()
        launches = []
        for role, linear, offset in zip(Role, mixture.linears, mixture.offsets, strict=False):
            weight = linear.weight
            parameters = self._parameters(
                PRODUCT_PARAMETERS,
                **dict.fromkeys(("bytes_", "halves", "words", "floats"), self._addresses[first_slot]),
                numbers=self._numbers,
                table=self._tables[weight.type],
                request=request,
                x=hidden if role == Role.DOWN else request,
                out=rows if role == Role.DOWN else hidden,
                role=role,
                first_slot=first_slot,
                slot_bytes=mixture.slot_bytes,
                matrix=offset,
                tile_bytes=tile_bytes(weight),
                bias=offset + matrix_bytes(linear) if linear.bias else 0,
                columns=weight.columns,
                x_columns=round_up(weight.columns, TILE_ROWS),
                activation=linear.activation,
                limit=linear.limit,
            )
            launches.append((self._functions[weight.type], parameters, False, tile_count(weight), TILE_ROWS * WARPS))
        parameters = self._parameters(SUM_PARAMETERS, request=request, weights=request, rows=rows, out=answers)
        launches.append((self._functions[SUM], parameters, True, self.row_bytes // 4 // TILE_ROWS, TILE_ROWS))
        table, link = self._keep(np.array(launches, offload.LAUNCH)), self.link.ctypes.data
        values = (link, table, len(launches), self.row_bytes, self.request.address, request, answers)
        return self._keep(np.array((*values, self._offsets.ctypes.data), offload.EXCHANGE))
