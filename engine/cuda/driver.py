"""Calls into NVIDIA's driver, and its failures."""

import ctypes
import os
from functools import cache
from typing import Any

from rigtune.engine.base.errors import InputError, NotEnoughMemoryError, RigtuneError

LIBRARY = "libcuda.so.1"
OLDEST_VERSION = 11070  # CUDA 11.7, of driver 515: the first whose graphs can wait for a flag
_OUT_OF_MEMORY = 2
NOT_SUPPORTED = 801


class GpuError(RigtuneError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class NoGpuError(InputError):
    """There is no driver, or it shows no card."""


class Driver:
    """An integer argument is passed in 64 bits, which also serves for a narrower parameter."""

    def __init__(self, library: Any, name: str = "The GPU") -> None:
        self._library = library
        self._name = name

    def named(self, name: str) -> "Driver":
        """For one card's calls, so that a failure says which."""
        return Driver(self._library, name)

    def call(self, function: str, *arguments: Any) -> None:
        wide = [ctypes.c_void_p(value) if isinstance(value, int) else value for value in arguments]
        status = getattr(self._library, function)(*wide)
        if status == _OUT_OF_MEMORY:
            raise NotEnoughMemoryError(
                f"{self._name} ran out of memory in {function}. Another program may have taken it: see nvidia-smi."
            )
        if status:
            error = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(error))
            cause = f"{(error.value or b'error').decode()} ({status})"
            raise GpuError(f"{self._name} failed in {function} with {cause}. See sudo dmesg.", status)

    def result_of(self, function: str, *arguments: Any) -> int:
        """For a call that gives its result through its first argument."""
        result = ctypes.c_uint64()
        self.call(function, ctypes.byref(result), *arguments)
        return result.value

    @property
    def version(self) -> int:
        return self.result_of("cuDriverGetVersion")


@cache
def open_driver() -> Driver:
    # The driver reads this once. Programs that are started later must not inherit it, or their GPUs change numbers.
    is_unset = "CUDA_DEVICE_ORDER" not in os.environ
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi numbers them
    try:
        driver = Driver(ctypes.CDLL(LIBRARY), "The driver")
        driver.call("cuInit", 0)
    except (OSError, GpuError) as error:
        raise NoGpuError(f"No NVIDIA driver and GPU can be used: {str(error).rstrip('.')}.") from error
    finally:
        if is_unset:
            del os.environ["CUDA_DEVICE_ORDER"]
    if driver.version < OLDEST_VERSION:
        version = f"{driver.version // 1000}.{driver.version % 1000 // 10}"
        raise InputError(f"The NVIDIA driver is for CUDA {version}, and 11.7 is needed. Install driver 515 or later.")
    return driver
