"""How a GPU's stream meets the other devices at a transfer's flag."""

import ctypes
import time

from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.driver import NOT_SUPPORTED, GpuError
from rigtune.engine.cuda.streams import Stream

_POLL_SECONDS = 20e-6


class StreamFlags:
    """The stream raises them and waits for them by itself, so a whole token can be one graph."""

    allows_graphs = True

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def raise_flag(self, host_address: int, mapped_address: int) -> None:
        self._stream.raise_flag(mapped_address)

    def wait_for(self, host_address: int, mapped_address: int) -> None:
        self._stream.wait_for_flag(mapped_address)


class HostFlags(StreamFlags):
    """Where the driver refuses that, as under some hypervisors, the launching thread does both, with events."""

    allows_graphs = False

    def raise_flag(self, host_address: int, mapped_address: int) -> None:
        self._stream.finish()
        ctypes.c_int32.from_address(host_address).value = 1

    def wait_for(self, host_address: int, mapped_address: int) -> None:
        while not ctypes.c_int32.from_address(host_address).value:
            time.sleep(_POLL_SECONDS)


def flags_for(device: Device, stream: Stream, spare_pinned_address: int) -> StreamFlags:
    mapped_address = device.mapped(spare_pinned_address)
    try:
        stream.raise_flag(mapped_address)
        stream.wait_for_flag(mapped_address)
        stream.finish()
    except GpuError as error:
        if error.status != NOT_SUPPORTED:
            raise
        return HostFlags(stream)
    return StreamFlags(stream)
