"""Work for a GPU, which it does later and in order."""

import ctypes
from collections.abc import Mapping
from typing import Any

from rigtune.engine.cuda.driver import Driver
from rigtune.engine.cuda.kernels.batch import Tokens
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.values import LANES

Grid = tuple[int, int, int]
_HOST_MEMORY = 1
_DEVICE_MEMORY = 2
_RECORD_IN_THE_GRAPH = 1
_WAIT_UNTIL_AT_LEAST = 0
_WRITE_AFTER_ALL_EARLIER_WRITES = 0


class Launch:
    """A kernel with all its arguments but the tokens."""

    def __init__(self, function: int, kernel: Kernel, arguments: Mapping[str, Any], shared_bytes: int) -> None:
        self.function = function
        self.threads = LANES * kernel.warps
        self.shared_bytes = shared_bytes
        self._cells = kernel.cells({"tokens": Tokens(0, 0), **arguments})
        self._table = (ctypes.c_void_p * len(self._cells))(*map(ctypes.addressof, self._cells))

    def parameters(self, tokens: range) -> Any:
        """Return the table of addresses that the driver takes. It copies what they point to at once."""
        self._cells[0].value = tokens.start
        self._cells[1].value = tokens.stop
        return self._table


class RowsCopy(ctypes.Structure):
    """The driver's CUDA_MEMCPY2D."""

    _fields_ = (
        ("source_x_bytes", ctypes.c_size_t),
        ("source_y", ctypes.c_size_t),
        ("source_memory", ctypes.c_int),
        ("source_on_host", ctypes.c_uint64),
        ("source_on_device", ctypes.c_uint64),
        ("source_array", ctypes.c_uint64),
        ("source_stride_bytes", ctypes.c_size_t),
        ("target_x_bytes", ctypes.c_size_t),
        ("target_y", ctypes.c_size_t),
        ("target_memory", ctypes.c_int),
        ("target_on_host", ctypes.c_uint64),
        ("target_on_device", ctypes.c_uint64),
        ("target_array", ctypes.c_uint64),
        ("target_stride_bytes", ctypes.c_size_t),
        ("row_bytes", ctypes.c_size_t),
        ("rows", ctypes.c_size_t),
    )


class Stream:
    """The calling thread must have entered its device."""

    def __init__(self, driver: Driver, handle: int, finished_event: int) -> None:
        self.handle = handle
        self._call = driver.call
        self._finished_event = finished_event

    def launch(self, launch: Launch, grid: Grid, tokens: range) -> None:
        block = (launch.threads, 1, 1)
        parameters = launch.parameters(tokens)
        self._call("cuLaunchKernel", launch.function, *grid, *block, launch.shared_bytes, self.handle, parameters, 0)

    def launch_graph(self, graph: int) -> None:
        self._call("cuGraphLaunch", graph, self.handle)

    def upload(self, target: int, source: int, size_bytes: int) -> None:
        self._call("cuMemcpyHtoDAsync_v2", target, source, size_bytes, self.handle)

    def upload_rows(self, target: int, target_stride_bytes: int, source: int, row_bytes: int, rows: int) -> None:
        """Spread out rows that lie end to end in host memory."""
        copy = RowsCopy(
            source_memory=_HOST_MEMORY,
            source_on_host=source,
            source_stride_bytes=row_bytes,
            target_memory=_DEVICE_MEMORY,
            target_on_device=target,
            target_stride_bytes=target_stride_bytes,
            row_bytes=row_bytes,
            rows=rows,
        )
        self._call("cuMemcpy2DAsync_v2", ctypes.byref(copy), self.handle)

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        if size_bytes:
            self._call("cuMemcpyDtoDAsync_v2", target, source, size_bytes, self.handle)

    def raise_flag(self, mapped_address: int) -> None:
        self._call("cuStreamWriteValue32_v2", self.handle, mapped_address, 1, _WRITE_AFTER_ALL_EARLIER_WRITES)

    def wait_for_flag(self, mapped_address: int) -> None:
        self._call("cuStreamWaitValue32_v2", self.handle, mapped_address, 1, _WAIT_UNTIL_AT_LEAST)

    def record(self, event: int, as_a_graph_node: bool = False) -> None:
        self._call("cuEventRecordWithFlags", event, self.handle, _RECORD_IN_THE_GRAPH if as_a_graph_node else 0)

    def wait_for_event(self, event: int) -> None:
        """For its latest record before this call, if it has one."""
        self._call("cuStreamWaitEvent", self.handle, event, 0)

    def finish(self) -> None:
        """Sleep until all its work is done."""
        self.record(self._finished_event)
        self._call("cuEventSynchronize", self._finished_event)
