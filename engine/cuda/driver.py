"""The few calls of the CUDA driver that the cache needs. Compiled steps make theirs by address."""

import ctypes
import os
from contextlib import ExitStack, suppress
from typing import Any

from rigtune.engine.base.errors import InputError, RigtuneError

_CAPABILITY_ATTRIBUTES = (75, 76)
_NON_BLOCKING_STREAM = 1
_SLEEPING_EVENT = 1 | 2  # waited for without spinning, and not timed


class GpuError(RigtuneError):
    pass


def load_library() -> Any:
    return ctypes.CDLL("libcuda.so.1")


class Driver:
    def __init__(self) -> None:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi numbers them
        try:
            self._library = load_library()
            self.call("cuInit", 0)
            self.gpu_count = self.result_of("cuDeviceGetCount")
        except (OSError, GpuError) as error:
            raise InputError(
                f"No NVIDIA driver and GPU can be used ({str(error).rstrip('.')}). Install the driver, or add "
                "--gpus none to see the hit rate that the cache would have."
            ) from error

    def call(self, name: str, *arguments: Any) -> None:
        wide = [ctypes.c_void_p(value) if isinstance(value, int) else value for value in arguments]
        self.check(getattr(self._library, name)(*wide), name)

    def result_of(self, name: str, *arguments: Any) -> int:
        """For a call that gives its result through its first argument."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    def check(self, status: int, doing: str) -> None:
        if status:
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise GpuError(f"The GPU failed in {doing} with {(name.value or b'error').decode()} ({status}).")

    def address_of(self, name: str) -> int:
        return ctypes.cast(getattr(self._library, name), ctypes.c_void_p).value or 0


class Device:
    """One GPU. Closing it gives back everything that was taken through it."""

    def __init__(self, driver: Driver, index: int) -> None:
        if index >= driver.gpu_count:
            raise InputError(f"There is no GPU {index}. Choose --gpus from 0 to {driver.gpu_count - 1}.")
        self.driver = driver
        self.index = index
        self._taken = ExitStack()
        handle = driver.result_of("cuDeviceGet", index)
        major, minor = (driver.result_of("cuDeviceGetAttribute", name, handle) for name in _CAPABILITY_ATTRIBUTES)
        self.capability = (major, minor)
        text = ctypes.create_string_buffer(32)
        driver.call("cuDeviceGetPCIBusId", text, len(text), handle)
        self.bus_id = text.value.decode().lower()
        self.context = driver.result_of("cuDevicePrimaryCtxRetain", handle)
        self._later("cuDevicePrimaryCtxRelease_v2", handle)

    def enter(self) -> None:
        self.driver.call("cuCtxSetCurrent", self.context)

    def free_bytes(self) -> int:
        self.enter()
        return self.driver.result_of("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))

    def allocate(self, size_bytes: int) -> int:
        return self._take("cuMemFree_v2", "cuMemAlloc_v2", size_bytes)

    def stream(self) -> int:
        return self._take("cuStreamDestroy_v2", "cuStreamCreate", _NON_BLOCKING_STREAM)

    def event(self) -> int:
        return self._take("cuEventDestroy_v2", "cuEventCreate", _SLEEPING_EVENT)

    def function(self, image: bytes, entry: str) -> int:
        module = self._take("cuModuleUnload", "cuModuleLoadData", image)
        return self.driver.result_of("cuModuleGetFunction", module, entry.encode())

    def pin(self, address: int, size_bytes: int) -> None:
        self.enter()
        self.driver.call("cuMemHostRegister_v2", address, size_bytes, 0)
        self._later("cuMemHostUnregister", address)

    def upload(self, target: int, source: int, size_bytes: int, stream: int, event: int) -> None:
        """Returns once the bytes are there."""
        self.enter()
        self.driver.call("cuMemcpyHtoDAsync_v2", target, source, size_bytes, stream)
        self.driver.call("cuEventRecord", event, stream)
        self.driver.call("cuEventSynchronize", event)

    def close(self) -> None:
        self._taken.close()

    def _take(self, release: str, name: str, *arguments: Any) -> int:
        self.enter()
        handle = self.driver.result_of(name, *arguments)
        self._later(release, handle)
        return handle

    def _later(self, name: str, handle: int) -> None:
        def release() -> None:
            with suppress(GpuError):  # a lost GPU has let go of everything
                self.enter()
                self.driver.call(name, handle)

        self._taken.callback(release)
