"""The calls of libcuda that the engine makes. A test compares their parameters with NVIDIA's header."""

import ctypes
import itertools
import os
import threading
from ctypes import c_char_p, c_float, c_int32, c_uint8, c_uint32, c_uint64
from dataclasses import dataclass
from functools import partial

from emulated_gpu import modules
from emulated_gpu.memory import MAPPED, OWNER_SHIFT, FaultError, host_bytes, whole_pages
from emulated_gpu.streams import Mark, Stream, WaitForFlag, WaitForMark
from rigtune.engine.cuda.streams import RowsCopy

ERRORS = {
    1: b"CUDA_ERROR_INVALID_VALUE",
    2: b"CUDA_ERROR_OUT_OF_MEMORY",
    100: b"CUDA_ERROR_NO_DEVICE",
    218: b"CUDA_ERROR_INVALID_PTX",
    719: b"CUDA_ERROR_LAUNCH_FAILED",
    801: b"CUDA_ERROR_NOT_SUPPORTED",
}
_INVALID_VALUE, _OUT_OF_MEMORY, _NO_DEVICE, _INVALID_PTX, _LAUNCH_FAILED, _NOT_SUPPORTED = ERRORS
_CAPABILITY_ATTRIBUTES = (75, 76)
_MOST_SHARED_BYTES = 48 * 2**10
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_UNTIMED_EVENT = 2
_PINNED_FOR_ALL_AND_MAPPED = 3
# These work on a card that has failed. Whatever else it held is let go with its context.
_ALWAYS_ANSWERED = ("cuGetErrorName", "cuCtxSetCurrent", "cuMemHostUnregister", "cuDevice", "cuInit", "cuDriver")


class _DriverError(Exception):
    pass


@dataclass
class _Event:
    is_timed: bool
    mark: Mark | None = None


def _give(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _give_text(address, text):
    ctypes.memmove(address, text.encode() + b"\0", len(text) + 1)


class Cuda:
    def __init__(self, machine):
        self._machine = machine
        self._visible = []
        self._thread = threading.local()
        self._numbers = itertools.count(2**40)
        self.objects = {}  # by handle: its card, and a stream, event, module or graph

    def answer(self, function, *arguments):
        name = function.__name__
        self._machine.calls[threading.current_thread().name, name] += 1
        card = getattr(self._thread, "card", None)
        if card and card.error and not name.startswith(_ALWAYS_ANSWERED):
            return card.error
        try:
            return function(*arguments) or 0
        except _DriverError:
            card.error = _LAUNCH_FAILED
        except Exception as error:
            self._machine.report(f"{error} in {name}" if isinstance(error, FaultError) else f"{error!r} in {name}")
            if card:
                card.error = _LAUNCH_FAILED
        return _LAUNCH_FAILED

    def cuInit(self, flags: c_uint32):
        cards = self._machine.cards
        if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            cards = cards[::-1]
        self._visible = cards
        if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            by_name = {str(index): card for index, card in enumerate(cards)} | {f"GPU-{c.uuid}": c for c in cards}
            self._visible = list(itertools.takewhile(bool, map(by_name.get, names.split(","))))
        return 0 if self._visible else _NO_DEVICE

    def cuDriverGetVersion(self, out: c_uint64):
        _give(out, self._machine.driver_version, c_int32)

    def cuGetErrorName(self, error: c_int32, out: c_uint64):
        _give(out, ERRORS[error], c_char_p)

    def cuDeviceGetCount(self, out: c_uint64):
        _give(out, len(self._visible), c_int32)

    def cuDeviceGet(self, out: c_uint64, index: c_int32):
        _give(out, index, c_int32)

    def cuDeviceGetName(self, out: c_uint64, size: c_int32, device: c_int32):
        _give_text(out, self._visible[device].name)

    def cuDeviceGetPCIBusId(self, out: c_uint64, size: c_int32, device: c_int32):
        _give_text(out, f"0000:{self._visible[device].bus:02X}:00.0")

    def cuDeviceGetUuid(self, out: c_uint64, device: c_int32):
        ctypes.memmove(out, self._visible[device].uuid.bytes, 16)

    def cuDeviceGetAttribute(self, out: c_uint64, attribute: c_int32, device: c_int32):
        _give(out, self._visible[device].capability[_CAPABILITY_ATTRIBUTES.index(attribute)], c_int32)

    def cuDeviceTotalMem_v2(self, out: c_uint64, device: c_int32):
        _give(out, self._visible[device].vram_bytes)

    def cuDevicePrimaryCtxRetain(self, out: c_uint64, device: c_int32):
        card = self._visible[device]
        card.retained += 1
        if card.free_bytes < 0:
            card.retained -= 1
            return _OUT_OF_MEMORY
        _give(out, 2**41 + device)

    def cuDevicePrimaryCtxRelease_v2(self, device: c_int32):
        card = self._visible[device]
        card.retained -= 1
        if not card.retained and card.error:
            card.error = 0
            for address in list(card.memory.sizes):
                card.memory.free(address)
            self.objects = {handle: held for handle, held in self.objects.items() if held[0] is not card}

    def cuCtxSetCurrent(self, context: c_uint64):
        self._thread.card = self._visible[context - 2**41]

    def cuCtxSynchronize(self):
        for card, held in list(self.objects.values()):
            if card is self._card and isinstance(held, Stream):
                held.run_all()

    def cuMemGetInfo_v2(self, free: c_uint64, total: c_uint64):
        _give(free, self._card.free_bytes)
        _give(total, self._card.vram_bytes)

    def cuMemAlloc_v2(self, out: c_uint64, size_bytes: c_uint64):
        if not size_bytes:
            return _INVALID_VALUE
        if whole_pages(size_bytes) > self._card.free_bytes:
            return _OUT_OF_MEMORY
        _give(out, self._card.memory.allocate(size_bytes))

    def cuMemFree_v2(self, address: c_uint64):
        self.cuCtxSynchronize()
        self._card.memory.free(address)

    def cuMemHostRegister_v2(self, address: c_uint64, size_bytes: c_uint64, flags: c_uint32):
        assert flags == _PINNED_FOR_ALL_AND_MAPPED
        self._machine.pinned.add(address, size_bytes)

    def cuMemHostUnregister(self, address: c_uint64):
        self._machine.pinned.remove(address)

    def cuMemHostGetDevicePointer_v2(self, out: c_uint64, address: c_uint64, flags: c_uint32):
        if not self._machine.pinned.holds(address):
            raise FaultError("memory that is not pinned")
        _give(out, (MAPPED << OWNER_SHIFT) + address)

    def cuMemcpyHtoD_v2(self, target: c_uint64, source: c_uint64, size_bytes: c_uint64):
        self._card.memory.view(target, size_bytes, is_store=True)[:] = host_bytes(source, size_bytes)

    def cuMemcpyDtoH_v2(self, target: c_uint64, source: c_uint64, size_bytes: c_uint64):
        host_bytes(target, size_bytes)[:] = self._card.memory.view(source, size_bytes, is_store=False)

    def cuMemsetD8_v2(self, target: c_uint64, byte: c_uint8, size_bytes: c_uint64):
        self._card.memory.view(target, size_bytes, is_store=True).fill(byte)

    def cuMemcpyHtoDAsync_v2(self, target: c_uint64, source: c_uint64, size_bytes: c_uint64, stream: c_uint64):
        self._upload(stream, target, source, size_bytes)

    def cuMemcpy2DAsync_v2(self, description: c_uint64, stream: c_uint64):
        copy = RowsCopy.from_address(description)
        assert (copy.source_memory, copy.target_memory) == (1, 2)
        assert copy.row_bytes <= min(copy.source_stride_bytes, copy.target_stride_bytes) < 2**31
        for row in range(copy.rows):
            target = copy.target_on_device + row * copy.target_stride_bytes
            self._upload(stream, target, copy.source_on_host + row * copy.source_stride_bytes, copy.row_bytes)

    def cuMemcpyDtoDAsync_v2(self, target: c_uint64, source: c_uint64, size_bytes: c_uint64, stream: c_uint64):
        memory = self._card.memory

        def copy():
            memory.view(target, size_bytes, is_store=True)[:] = memory.view(source, size_bytes, is_store=False)

        self._own(stream).add(copy)

    def cuModuleLoadData(self, out: c_uint64, ptx: c_char_p):
        module = modules.Module(ptx.decode())
        if module.capability > self._card.capability:
            return _INVALID_PTX
        self._create(out, module)

    def cuModuleGetFunction(self, out: c_uint64, module: c_uint64, name: c_char_p):
        assert self._own(module).entry == name.decode()
        _give(out, module)

    def cuLaunchKernel(
        self,
        function: c_uint64,
        width: c_uint32,
        height: c_uint32,
        depth: c_uint32,
        threads: c_uint32,
        threads_y: c_uint32,
        threads_z: c_uint32,
        shared_bytes: c_uint32,
        stream: c_uint64,
        parameters: c_uint64,
        extra: c_uint64,
    ):
        module = self._own(function)
        grid = (width, height, depth)
        grid_fits = all(0 < size <= most for size, most in zip(grid, _MOST_BLOCKS, strict=True))
        if not grid_fits or (threads, threads_y, threads_z) != (module.most_threads, 1, 1):
            raise FaultError(f"a launch of {module.entry} in {grid} blocks of {threads} threads")
        if shared_bytes > _MOST_SHARED_BYTES:
            raise FaultError(f"a launch of {module.entry} with {shared_bytes} bytes of shared memory")
        addresses = (c_uint64 * len(module.parameter_bytes)).from_address(parameters)
        cells = [
            c_type.from_buffer_copy(ctypes.string_at(address, size_bytes))
            for c_type, address, size_bytes in zip(
                module.kernel.c_types, addresses, module.parameter_bytes, strict=True
            )
        ]
        table = (c_uint64 * len(cells))(*map(ctypes.addressof, cells))
        self._own(stream).add(partial(_run_kernel, self._card, module.kernel, grid, shared_bytes, cells, table))

    def cuStreamCreate(self, out: c_uint64, flags: c_uint32):
        self._create(out, Stream(self._card, self._machine.patience_seconds))

    def cuStreamWriteValue32_v2(self, stream: c_uint64, address: c_uint64, value: c_uint32, flags: c_uint32):
        if not self._machine.has_stream_flags:
            return _NOT_SUPPORTED
        self._own(stream).add(partial(_give, self._flag(address), value, c_uint32))

    def cuStreamWaitValue32_v2(self, stream: c_uint64, address: c_uint64, value: c_uint32, flags: c_uint32):
        assert self._machine.has_stream_flags and not flags
        self._own(stream).add(WaitForFlag(self._flag(address), value))

    def cuStreamWaitEvent(self, stream: c_uint64, event: c_uint64, flags: c_uint32):
        if mark := self._own(event).mark:
            self._own(stream).add(WaitForMark(mark))

    def cuEventCreate(self, out: c_uint64, flags: c_uint32):
        self._create(out, _Event(is_timed=not flags & _UNTIMED_EVENT))

    def cuEventRecordWithFlags(self, event: c_uint64, stream: c_uint64, is_a_graph_node: c_uint32):
        assert bool(is_a_graph_node) == (self._own(stream).captured is not None)
        mark = self._own(event).mark = Mark(self._own(stream))
        mark.stream.add(mark)

    def cuEventSynchronize(self, event: c_uint64):
        if threading.current_thread().name == "rigtune-upload":
            self._machine.uploads_may_end.wait()
        mark = self._own(event).mark
        mark.stream.run_to(mark)

    def cuEventElapsedTime(self, out: c_uint64, start: c_uint64, end: c_uint64):
        assert self._own(start).is_timed and self._own(end).is_timed
        _give(out, 1000 * (self._own(end).mark.seconds - self._own(start).mark.seconds), c_float)

    def cuStreamBeginCapture_v2(self, stream: c_uint64, mode: c_int32):
        self._own(stream).captured = []

    def cuStreamEndCapture(self, stream: c_uint64, out: c_uint64):
        self._create(out, self._own(stream).captured)
        self._own(stream).captured = None

    def cuGraphInstantiateWithFlags(self, out: c_uint64, graph: c_uint64, flags: c_uint64):
        self._create(out, tuple(self._own(graph)))

    def cuGraphLaunch(self, graph: c_uint64, stream: c_uint64):
        assert isinstance(self._own(graph), tuple)
        for work in self._own(graph):
            self._own(stream).add(work)

    def _destroy(self, handle: c_uint64):
        self._own(handle)
        del self.objects[handle]

    cuModuleUnload = cuStreamDestroy_v2 = cuEventDestroy_v2 = cuGraphDestroy = cuGraphExecDestroy = _destroy

    @property
    def _card(self):
        card = getattr(self._thread, "card", None)
        if not card or not card.retained:
            raise FaultError("a call with no context")
        return card

    def _create(self, out, held):
        handle = next(self._numbers)
        self.objects[handle] = (self._card, held)
        _give(out, handle)

    def _own(self, handle):
        card, held = self.objects[handle]
        if card is not self._card:
            raise FaultError("a handle of another card")
        return held

    def _flag(self, address):
        if address >> OWNER_SHIFT != MAPPED or address % 4:
            raise FaultError(f"a flag at {address:#x}, which is not a word of mapped memory")
        return address - (MAPPED << OWNER_SHIFT)

    def _upload(self, stream, target, source, size_bytes):
        """Pinned memory is read when the copy runs, and other memory at once."""
        memory = self._card.memory
        values = host_bytes(source, size_bytes)
        if not self._machine.pinned.holds(source, size_bytes):
            if self._own(stream).captured is not None:
                raise FaultError("a graph that copies from memory that is not pinned")
            values = values.copy()

        def copy():
            memory.view(target, size_bytes, is_store=True)[:] = values

        self._own(stream).add(copy)


def _run_kernel(card, kernel, grid, shared_bytes, cells, table):
    if card.fails_after is not None:
        card.fails_after -= 1
        if card.fails_after < 0:
            card.fails_after = None
            raise _DriverError
    card.launches[kernel] += 1
    card.memory.shadow(card.shared_address, 2**16).fill(0)
    modules.compiled(kernel)(table, card.memory.state.ctypes.data, card.shared_address, shared_bytes, *grid)
    try:
        card.memory.check()
    except FaultError as fault:
        raise FaultError(f"{fault}, by {kernel.name}") from None
    if card.spoils:
        card.spoils(kernel, cells)
