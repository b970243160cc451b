"""A card in use, and what is taken from it."""

import ctypes
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

from numpy.typing import NDArray

from rigtune.engine.base.errors import NotEnoughMemoryError, RigtuneError
from rigtune.engine.cuda.cards import Card
from rigtune.engine.cuda.driver import open_driver
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.ptx import ptx_of
from rigtune.engine.cuda.streams import Launch, Stream

_NON_BLOCKING_STREAM = 1
_SLEEPING_EVENT = 1  # its waiter leaves the core to the engine's workers
_UNTIMED_EVENT = 2
_PINNED_FOR_ALL_GPUS = 1
_PINNED_AND_MAPPED = 2
_CAPTURE_THIS_THREAD = 1


class Device:
    """Closing it gives back everything that was taken through it. A card may be opened several times at once."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.driver = open_driver().named(card.title)
        self._taken = ExitStack()
        self._functions: dict[Kernel, int] = {}
        handle = self.driver.result_of("cuDeviceGet", card.index)
        try:
            self._context = self.driver.result_of("cuDevicePrimaryCtxRetain", handle)
        except NotEnoughMemoryError as error:
            raise NotEnoughMemoryError(
                f"{card.title} is filled by other programs. See nvidia-smi, or choose another with --gpus."
            ) from error
        self._give_back_later("cuDevicePrimaryCtxRelease_v2", handle)

    def enter(self) -> None:
        """Make it this thread's device, as a stream's calls need."""
        self.driver.call("cuCtxSetCurrent", self._context)

    def free_bytes(self) -> int:
        self.enter()
        return self.driver.result_of("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))

    def allocate(self, size_bytes: int) -> int:
        return self._take("cuMemFree_v2", "cuMemAlloc_v2", size_bytes) if size_bytes else 0

    def pin(self, address: int, size_bytes: int) -> None:
        """Let every GPU reach this host memory by itself."""
        self.enter()
        self.driver.call("cuMemHostRegister_v2", address, size_bytes, _PINNED_FOR_ALL_GPUS | _PINNED_AND_MAPPED)
        self._give_back_later("cuMemHostUnregister", address)

    def mapped(self, pinned_address: int) -> int:
        """Return the address at which its kernels see pinned memory."""
        self.enter()
        return self.driver.result_of("cuMemHostGetDevicePointer_v2", pinned_address, 0)

    def write(self, target: int, values: NDArray[Any]) -> None:
        """For loading. No stream may read them before `synchronise`."""
        self.enter()
        self.driver.call("cuMemcpyHtoD_v2", target, values.ctypes.data, values.nbytes)

    def read(self, source: int, into: NDArray[Any]) -> None:
        """It waits for no stream."""
        self.enter()
        self.driver.call("cuMemcpyDtoH_v2", into.ctypes.data, source, into.nbytes)

    def clear(self, target: int, size_bytes: int) -> None:
        if size_bytes:
            self.enter()
            self.driver.call("cuMemsetD8_v2", target, 0, size_bytes)

    def synchronise(self) -> None:
        self.enter()
        self.driver.call("cuCtxSynchronize")

    def stream(self) -> Stream:
        handle = self._take("cuStreamDestroy_v2", "cuStreamCreate", _NON_BLOCKING_STREAM)
        return Stream(self.driver, handle, self.event())

    def event(self, timed: bool = False) -> int:
        flags = _SLEEPING_EVENT if timed else _SLEEPING_EVENT | _UNTIMED_EVENT
        return self._take("cuEventDestroy_v2", "cuEventCreate", flags)

    def seconds_between(self, earlier_event: int, later_event: int) -> float:
        milliseconds = ctypes.c_float()
        self.driver.call("cuEventElapsedTime", ctypes.byref(milliseconds), earlier_event, later_event)
        return milliseconds.value / 1000

    def load(self, kernel: Kernel) -> int:
        """Loading may wait for all the card's work, so it must come before any stream waits for a flag."""
        if kernel not in self._functions:
            module = self._take("cuModuleUnload", "cuModuleLoadData", ptx_of(kernel).encode())
            self._functions[kernel] = self.driver.result_of("cuModuleGetFunction", module, kernel.name.encode())
        return self._functions[kernel]

    def bind(self, kernel: Kernel, arguments: Mapping[str, Any], shared_bytes: int = 0) -> Launch:
        return Launch(self.load(kernel), kernel, arguments, shared_bytes)

    def capture(self, stream: Stream, enqueue: Callable[[], None]) -> int:
        """Return a graph of the work that `enqueue` gives the stream, none of which is done now."""
        self.enter()
        self.driver.call("cuStreamBeginCapture_v2", stream.handle, _CAPTURE_THIS_THREAD)
        graph = ctypes.c_uint64()
        try:
            enqueue()
        finally:
            self.driver.call("cuStreamEndCapture", stream.handle, ctypes.byref(graph))
            self._give_back_later("cuGraphDestroy", graph.value)
        return self._take("cuGraphExecDestroy", "cuGraphInstantiateWithFlags", graph.value, 0)

    def close(self) -> None:
        self._taken.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _take(self, release: str, function: str, *arguments: Any) -> int:
        self.enter()
        handle = self.driver.result_of(function, *arguments)
        self._give_back_later(release, handle)
        return handle

    def _give_back_later(self, function: str, handle: int) -> None:
        def give_back() -> None:
            with suppress(RigtuneError):  # a card that has failed refuses, and lets go when its context ends
                self.enter()
                self.driver.call(function, handle)

        self._taken.callback(give_back)
