"""One GPU's part of the cache: its banks, the launches that compute their hits, and the thread that fills them."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.units import format_bytes, round_up
from rigtune.engine.cuda import arithmetic, compiler
from rigtune.engine.cuda.driver import Device, GpuError
from rigtune.engine.cuda.launches import (
    HIT_SLOT,
    HIT_TOKEN,
    HIT_WEIGHT,
    HIT_WORDS,
    PRODUCT_PARAMETERS,
    SUM,
    SUM_PARAMETERS,
    WARP_LANES,
    WARPS,
    WORD_BYTES,
    Role,
)
from rigtune.engine.expert_cache.banks import Bank, Mixture, matrix_bytes
from rigtune.engine.expert_cache.kernels import offload
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, table_of
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.model.layouts import TILE_ROWS, tile_bytes, tile_count
from rigtune.engine.runtime.memory.regions import Region
from rigtune.engine.runtime.memory.weights import Weights

_ENQUEUE = Kernel(offload.enqueue_request)
_HEADROOM_BYTES = 64 * 2**20  # for the kernels, and the driver's rounding


class Upload(NamedTuple):
    slot: int
    mixture_index: int
    expert: int


class _WorkingMemory(NamedTuple):
    """Sizes in bytes, or addresses on the GPU."""

    request: int
    hidden: int  # a row for each hit, between the experts' matrices
    results: int  # a row for each hit
    answers: int  # a row for each token


def check_room(device: Device, banks: list[Bank], working_bytes: int) -> None:
    size_bytes = sum(bank.size_bytes for bank in banks)
    free_bytes = device.free_bytes()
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
        self.device = device
        self.arrived: deque[int] = deque()  # slots whose uploads have ended
        self.uploaded_bytes = 0
        self._banks = banks
        self._mixtures = mixtures
        self._weights = weights
        self._kept: list[Any] = []  # the driver and the steps hold their addresses

        examples = {first: mixtures[bank.members[0]] for first, bank in banks.items()}  # of each bank's layout
        self._allocate(list(examples.values()), tokens, near_gpu)
        self._load_kernels(list(examples.values()))
        self.link = self._open_link()
        self.exchanges = {first: self._exchange(first, mixture) for first, mixture in examples.items()}

        self._uploads: SimpleQueue[Upload | None] = SimpleQueue()
        self._upload_error: GpuError | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._upload_all, name="rigtune-upload", daemon=True)

    def start_uploading(self, cpus: list[int]) -> None:
        self._thread.start()
        with suppress(OSError):
            os.sched_setaffinity(self._thread.native_id or 0, cpus)

    def enqueue(self, upload: Upload) -> None:
        self._uploads.put(upload)

    def fill(self, upload: Upload) -> None:
        mixture = self._mixtures[upload.mixture_index]
        staging = self._staging.bytes
        for linear, offset in zip(mixture.linears, mixture.offsets, strict=False):
            end = offset + matrix_bytes(linear)
            self._weights.copy_expert(linear.weight, upload.expert, staging[offset:end])
            if linear.bias:
                bias = self._weights.vectors[linear.bias][upload.expert].view(np.uint8)
                staging[end : end + len(bias)] = bias
        first = max(first for first in self._banks if first <= upload.slot)
        target = self._bank_addresses[first] + (upload.slot - first) * mixture.slot_bytes
        self.device.upload(target, self._staging.address, mixture.slot_bytes, self._upload_stream, self._uploaded)

    def compute(self, slot: int, row: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the answer of the expert in a bank's first slot, by the same launches as a token's."""
        self.request.bytes.view(np.float32)[: len(row)] = row
        words = self.request.bytes[self._row_bytes :].view(np.int32)
        words[:2] = (0, 1)  # the token's hits
        hit = words[2:]
        hit[HIT_TOKEN] = 0
        hit[HIT_SLOT] = slot
        hit.view(np.float32)[HIT_WEIGHT] = 1
        _ENQUEUE(self.exchanges[slot], 1, 1)
        self.check()
        self.device.driver.call("cuStreamSynchronize", int(self.link["stream"]))
        self.link["busy"] = False
        return self.answers.bytes.view(np.float32)[: len(row)].copy()

    def check(self) -> None:
        if self._upload_error:
            raise self._upload_error
        self.device.driver.check(int(self.link["status"]), "computing experts")

    def close(self) -> None:
        self._closing = True
        self._uploads.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _allocate(self, examples: list[Mixture], tokens: int, near_gpu: Callable[[int], Region]) -> None:
        device = self.device
        hits = tokens * examples[0].routing.used
        self._row_bytes = FLOAT_BYTES * round_up(examples[0].linears[0].weight.columns, TILE_ROWS)
        hidden_columns = TILE_ROWS * max(tile_count(mixture.linears[0].weight) for mixture in examples)
        sizes = _WorkingMemory(
            request=tokens * self._row_bytes + WORD_BYTES * (tokens + 1 + HIT_WORDS * hits),
            hidden=hits * FLOAT_BYTES * hidden_columns,
            results=hits * self._row_bytes,
            answers=tokens * self._row_bytes,
        )
        check_room(device, list(self._banks.values()), sum(sizes))

        def pinned(size_bytes: int) -> Region:
            region = near_gpu(size_bytes)
            device.pin(region.address, region.size_bytes)
            return region

        self.request = pinned(sizes.request)
        self.answers = pinned(sizes.answers)
        self._staging = pinned(max(mixture.slot_bytes for mixture in examples))
        self._working = _WorkingMemory(*map(device.allocate, sizes))
        self._bank_addresses = {first: device.allocate(bank.size_bytes) for first, bank in self._banks.items()}
        self._upload_stream = device.stream()
        self._uploaded = device.event()
        # Of the first hits and of the hits in a request, which its size decides.
        self._request_offsets = np.zeros(2, np.int64)

    def _load_kernels(self, examples: list[Mixture]) -> None:
        types = dict.fromkeys(linear.weight.type for mixture in examples for linear in mixture.linears)
        images = {name: compiler.image_of(name, self.device.capability) for name in (*types, SUM)}
        self._functions = {name: self.device.function(image, compiler.ENTRY) for name, image in images.items()}
        self._tables = {name: self._constant(arithmetic.code_table(name)) for name in types}
        self._numbers = self._constant(arithmetic.numbers())

    def _open_link(self) -> NDArray[Any]:
        address_of = self.device.driver.address_of
        link = offload.Link(
            context=self.device.context,
            stream=self.device.stream(),
            set_context=address_of("cuCtxSetCurrent"),
            copy_in=address_of("cuMemcpyHtoDAsync_v2"),
            launch=address_of("cuLaunchKernel"),
            copy_out=address_of("cuMemcpyDtoHAsync_v2"),
            synchronise=address_of("cuStreamSynchronize"),
            answers=self.answers.address,
        )
        return link.packed()

    def _upload_all(self) -> None:
        try:
            while (upload := self._uploads.get()) and not self._closing:
                self.fill(upload)
                self.uploaded_bytes += self._mixtures[upload.mixture_index].slot_bytes
                self.arrived.append(upload.slot)
        except GpuError as error:
            self._upload_error = error

    def _constant(self, values: NDArray[Any]) -> Address:
        address = self.device.allocate(values.nbytes)
        self.device.upload(address, values.ctypes.data, values.nbytes, self._upload_stream, self._uploaded)
        return address

    def _keep(self, table: NDArray[Any]) -> Address:
        self._kept.append(table)
        return table.ctypes.data

    def _parameters(self, kinds: dict[str, str], **values: float) -> Address:
        """The driver takes a table of the parameters' addresses, and reads them at each launch."""
        addresses = {"firsts": self._request_offsets[0:].ctypes.data, "hits": self._request_offsets[1:].ctypes.data}
        for name, value in values.items():
            addresses[name] = self._keep(np.array(value, np.float64 if kinds[name] == "float64" else np.uint64))
        return self._keep(np.array([addresses[name] for name in kinds], np.uint64))

    def _exchange(self, first_slot: int, mixture: Mixture) -> Address:
        working = self._working
        bank = self._bank_addresses[first_slot]
        launches = []
        for role, linear, offset in zip(Role, mixture.linears, mixture.offsets, strict=False):
            weight = linear.weight
            parameters = self._parameters(
                PRODUCT_PARAMETERS,
                bytes_=bank,
                halves=bank,
                words=bank,
                floats=bank,
                numbers=self._numbers,
                table=self._tables[weight.type],
                request=working.request,
                x=working.hidden if role == Role.DOWN else working.request,
                out=working.results if role == Role.DOWN else working.hidden,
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
            product = offload.Launch(
                function=self._functions[weight.type],
                parameters=parameters,
                per_token=False,
                blocks=tile_count(weight),
                threads=WARP_LANES * WARPS,
            )
            launches.append(product)
        parameters = self._parameters(
            SUM_PARAMETERS, request=working.request, weights=working.request, rows=working.results, out=working.answers
        )
        weighted_sum = offload.Launch(
            function=self._functions[SUM],
            parameters=parameters,
            per_token=True,
            blocks=self._row_bytes // FLOAT_BYTES // WARP_LANES,
            threads=WARP_LANES,
        )
        launches.append(weighted_sum)
        exchange = offload.Exchange(
            link=self.link.ctypes.data,
            launches=self._keep(table_of(launches)),
            launch_count=len(launches),
            row_bytes=self._row_bytes,
            request=self.request.address,
            device_request=working.request,
            device_answers=working.answers,
            request_offsets=self._request_offsets.ctypes.data,
        )
        return self._keep(exchange.packed())
