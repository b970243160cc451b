"""The emulated cards of one process, and what a test can do to them."""

import ctypes
import threading
import uuid
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from emulated_gpu.cuda import Cuda
from emulated_gpu.memory import Memory, PinnedRanges
from emulated_gpu.nvml import Nvml

CONTEXT_BYTES = 32 * 2**20


class Card:
    name = "Emulated GPU"

    def __init__(self, index, vram_bytes, capability, pinned):
        self.vram_bytes = vram_bytes
        self.capability = tuple(capability)
        self.bus = 0xAB + index
        self.uuid = uuid.uuid5(uuid.NAMESPACE_DNS, f"emulated-gpu-{index}-{self.capability}")
        self.memory = Memory(index + 1, pinned)
        self.shared_address = self.memory.reserve(2**16)
        self.retained = 0
        self.error = 0  # which every call returns, once a kernel has failed
        self.launches = Counter()  # by kernel
        self.others_bytes = 0  # that other programs hold
        self.fails_after = None  # so many more launches
        self.spoils = None  # a function that gets each kernel and its arguments after it has run

    @property
    def free_bytes(self):
        return self.vram_bytes - self.others_bytes - self.memory.used_bytes - (CONTEXT_BYTES if self.retained else 0)


class Machine:
    def __init__(
        self,
        vram_bytes,
        capability=(8, 6),
        driver_version=12080,
        has_stream_flags=True,
        patience_seconds=600,
        fault_log=None,
    ):
        self.pinned = PinnedRanges()
        self.cards = [Card(index, size, capability, self.pinned) for index, size in enumerate(vram_bytes)]
        self.driver_version = driver_version
        self.has_stream_flags = has_stream_flags
        self.patience_seconds = patience_seconds
        self.uploads_may_end = threading.Event()  # those of the expert cache
        self.uploads_may_end.set()
        self.calls = Counter()  # by thread's name and function
        self.faults = []
        self._fault_log = fault_log
        self.cuda = Cuda(self)
        self.cuda_library = _library(self.cuda, "cu", self.cuda.answer)
        self.nvml_library = _library(Nvml(self), "nvml", lambda function, *arguments: function(*arguments) or 0)

    def report(self, fault):
        self.faults.append(fault)
        if self._fault_log:
            with Path(self._fault_log).open("a") as log:
                print(f"The emulated GPU saw {fault}.", file=log)


def _library(implementation, prefix, answer):
    """Its functions go through C, with the types that they declare, so that a caller's wrong width shows."""

    def exported(function):
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *function.__annotations__.values())
        callback = prototype(lambda *arguments: answer(function, *arguments))
        untyped = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.cast(callback, ctypes.c_void_p).value)
        untyped.callback = callback
        return untyped

    names = [name for name in dir(implementation) if name.startswith(prefix)]
    return SimpleNamespace(**{name: exported(getattr(implementation, name)) for name in names})
