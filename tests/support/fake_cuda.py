"""Stands in for libcuda. Work on a stream happens late and in any order between streams, and stale memory is poison."""

import ctypes
import random
import threading
import time
from collections import deque
from functools import cache

import numpy as np
from numba import njit

from rigtune.engine.cuda import arithmetic, compiler, driver
from rigtune.engine.cuda.launches import PRODUCT_PARAMETERS, SUM, SUM_PARAMETERS

INVALID_CONTEXT, LAUNCH_FAILED = 201, 719
_activated = njit(arithmetic.activated)


@cache
def _product(type_name):
    share = njit(arithmetic.row_share(type_name))

    @njit(nogil=True)
    def run(grid, bank, numbers, table, request, x, out, whole, limit):
        hits, role, first_slot, slot_bytes, matrix, tile_bytes, bias, columns, x_columns, activation = whole
        for hit, tile, lane in np.ndindex((grid[0], grid[1], 32)):
            slot = (request[hits + 3 * hit + 1] - first_slot) * slot_bytes
            row, start = (hit if role == 2 else request[hits + 3 * hit]) * x_columns, slot + matrix + tile * tile_bytes
            total = share(*bank, numbers, table, x, row, start, columns, lane, 0, 1)
            total += bank[3][(slot + bias) // 4 + 32 * tile + lane] if bias else 0
            at = (hit * grid[1] + tile) * 32 + lane
            out[at] = _activated(total, activation, limit) * (out[at] if role == 1 else 1)

    return run


def _put(address, value):
    ctypes.c_uint64.from_address(address).value = value


class FakeCuda:
    def __init__(self, monkeypatch, free_bytes=(2**30,)):
        self.free_bytes, self.held, self.faults, self.launches = free_bytes, {}, [], [0] * len(free_bytes)
        self.lost, self.skew, self.uploads_may_end = False, 1.0, threading.Event()
        self.uploads_may_end.set()
        self._random, self._lock, self._thread = random.Random(0), threading.RLock(), threading.local()
        self._texts, self._pinned = [ctypes.create_string_buffer(b"CUDA_ERROR_OF_THE_FAKE")], {}
        for name in dir(self):
            if name.startswith("_cu"):
                method = getattr(self, name)
                kind = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (method.__code__.co_argcount - 1))
                setattr(self, name[1:], kind(self._guarded(method)))
        for name in ("cuMemFree_v2", "cuStreamDestroy_v2", "cuEventDestroy_v2", "cuModuleUnload"):
            setattr(self, name, self.cuRelease)
        monkeypatch.setattr(driver, "load_library", lambda: self)
        monkeypatch.setattr(compiler, "is_installed", lambda: True)
        monkeypatch.setattr(compiler, "image_of", lambda name, capability: name.encode())

    def _guarded(self, method):
        def call(*arguments):
            try:
                return method(*(argument or 0 for argument in arguments)) or 0
            except Exception as error:  # ctypes would only print it
                self.faults.append(repr(error))
                return INVALID_CONTEXT

        return call

    def _hold(self, result, thing, handle=None):
        _put(result, handle := handle or id(thing))
        self.held[handle] = (self._thread.gpu, thing)

    def _own(self, handle):
        gpu, thing = self.held[handle]
        assert gpu == self._thread.gpu, "another GPU's context is current"
        return thing

    def _memory(self, address, size_bytes=None):
        start = max(at for at, (_, thing) in list(self.held.items()) if isinstance(thing, np.ndarray) and at <= address)
        rest = self._own(start)[address - start :]
        assert len(rest) >= (size_bytes or 1), "outside its allocation"
        return rest[:size_bytes]

    def _enqueue(self, stream, work):
        with self._lock:
            self._own(stream).append(work)
            for _, other in list(self.held.values()):
                if isinstance(other, deque) and other and self.uploads_may_end.is_set() and self._random.random() < 0.2:
                    other.popleft()()
        return LAUNCH_FAILED * self.lost

    def _drain(self, queue):
        with self._lock:
            while queue:
                queue.popleft()()
        return LAUNCH_FAILED * self.lost

    def _cuInit(self, flags): ...

    def _cuGetErrorName(self, status, result):
        _put(result, ctypes.addressof(self._texts[0]))

    def _cuDeviceGetCount(self, result):
        _put(result, len(self.free_bytes))

    def _cuDeviceGet(self, result, index):
        _put(result, index)

    def _cuDeviceGetAttribute(self, result, name, gpu):
        _put(result, 8)

    def _cuDeviceGetPCIBusId(self, text, size, gpu):
        ctypes.memmove(text, f"0000:0{gpu}:00.0\0".encode(), 13)

    def _cuDevicePrimaryCtxRetain(self, result, gpu):
        _put(result, 100 + gpu)

    def _cuDevicePrimaryCtxRelease_v2(self, gpu): ...

    def _cuCtxSetCurrent(self, context):
        self._thread.gpu = context - 100

    def _cuMemGetInfo_v2(self, result, total):
        _put(result, self.free_bytes[self._thread.gpu])

    def _cuMemAlloc_v2(self, result, size_bytes):
        memory = np.full(size_bytes, 0xFF, np.uint8)
        self._hold(result, memory, memory.ctypes.data)

    def _cuRelease(self, handle):
        self._own(handle)
        del self.held[handle]

    def _cuMemHostRegister_v2(self, address, size_bytes, flags):
        self._pinned[address] = size_bytes

    def _cuMemHostUnregister(self, address):
        del self._pinned[address]

    def _cuStreamCreate(self, result, flags):
        self._hold(result, deque())

    def _cuEventCreate(self, result, flags):
        self._hold(result, [])

    def _cuModuleLoadData(self, result, image):
        self._hold(result, [ctypes.string_at(image).decode()])

    def _cuModuleGetFunction(self, result, module, name):
        _put(result, module)

    def _cuMemcpyHtoDAsync_v2(self, target, source, size_bytes, stream):
        memory = self._memory(target, size_bytes)
        memory[:] = 0xFF
        return self._enqueue(stream, lambda: ctypes.memmove(memory.ctypes.data, source, size_bytes))

    def _cuMemcpyDtoHAsync_v2(self, target, source, size_bytes, stream):
        assert self._pinned[target] >= size_bytes == len(self._memory(source, size_bytes))
        ctypes.memset(target, 0xFF, size_bytes)
        return self._enqueue(stream, lambda: self.lost or ctypes.memmove(target, source, size_bytes))

    def _cuEventRecord(self, event, stream):
        self._own(event)[:] = [self._own(stream)]

    def _cuEventSynchronize(self, event):
        self.uploads_may_end.wait()
        time.sleep(self._random.uniform(0, 0.003))
        return self._drain(self._own(event)[0])

    def _cuStreamSynchronize(self, stream):
        return self._drain(self._own(stream))

    def _cuLaunchKernel(self, function, x, y, z, lanes, warps, depth, shared, stream, parameters, extra):
        (name,), values = self._own(function), []
        kinds = (SUM_PARAMETERS if name == SUM else PRODUCT_PARAMETERS).values()
        for kind, cell in zip(kinds, (ctypes.c_uint64 * len(kinds)).from_address(parameters), strict=True):
            value = (ctypes.c_double if kind == "float64" else ctypes.c_int64).from_address(cell).value
            values.append(self._memory(value).view(kind[1:]) if kind[0] == "*" else value)
        self.launches[self._thread.gpu] += 1

        def weighted_sum(request, weights, rows, out, firsts, hits):
            for token in range(x):
                own = np.arange(request[firsts + token], request[firsts + token + 1])
                total = weights[hits + 3 * own + 2] @ rows.reshape(-1, 32 * y)[own]
                out.reshape(-1, 32 * y)[token] = self.skew * total

        def product():
            _product(name)((x, y), tuple(values[:4]), *values[4:9], tuple(values[9:-1]), values[-1])

        return self._enqueue(stream, (lambda: weighted_sum(*values)) if name == SUM else product)
