"""The calls of NVML that identify a card and size it. It counts them in the other order than CUDA does."""

import ctypes
from ctypes import c_uint32, c_uint64

_NOT_SUPPORTED = 3
_BUS_ID_OFFSET = 36  # in nvmlPciInfo_t
_MEMORY_CLOCK = 2
# Made up, for the sake of what reads them.
_LINK_GENERATION, _LINK_WIDTH = 4, 16
_MEMORY_MHZ, _CORE_MHZ, _BUS_BITS, _CORES = 9000, 1700, 384, 10000


def _write_text(address, text):
    ctypes.memmove(address, text.encode() + b"\0", len(text) + 1)


def _giving(number):
    def give(self, card: c_uint64, out: c_uint64):
        c_uint32.from_address(out).value = number

    return give


class Nvml:
    def __init__(self, machine):
        self._cards = dict(enumerate(reversed(machine.cards), 1))

    def nvmlInitWithFlags(self, flags: c_uint32):
        pass

    def nvmlShutdown(self):
        pass

    def nvmlDeviceGetCount_v2(self, out: c_uint64):
        c_uint32.from_address(out).value = len(self._cards)

    def nvmlDeviceGetHandleByIndex_v2(self, index: c_uint32, out: c_uint64):
        c_uint64.from_address(out).value = index + 1

    def nvmlDeviceGetName(self, card: c_uint64, out: c_uint64, size: c_uint32):
        _write_text(out, self._cards[card].name)

    def nvmlDeviceGetUUID(self, card: c_uint64, out: c_uint64, size: c_uint32):
        _write_text(out, f"GPU-{self._cards[card].uuid}")

    def nvmlDeviceGetPciInfo_v3(self, card: c_uint64, out: c_uint64):
        _write_text(out + _BUS_ID_OFFSET, f"00000000:{self._cards[card].bus:02X}:00.0")

    def nvmlDeviceGetMemoryInfo(self, card: c_uint64, out: c_uint64):
        own = self._cards[card]
        (c_uint64 * 3).from_address(out)[:] = own.vram_bytes, own.free_bytes, own.vram_bytes - own.free_bytes

    def nvmlDeviceGetMaxClockInfo(self, card: c_uint64, clock: c_uint32, out: c_uint64):
        c_uint32.from_address(out).value = _MEMORY_MHZ if clock == _MEMORY_CLOCK else _CORE_MHZ

    def nvmlDeviceGetPowerUsage(self, card: c_uint64, out: c_uint64):
        return _NOT_SUPPORTED

    nvmlDeviceGetMemoryBusWidth = _giving(_BUS_BITS)
    nvmlDeviceGetNumGpuCores = _giving(_CORES)
    nvmlDeviceGetCurrPcieLinkGeneration = nvmlDeviceGetMaxPcieLinkGeneration = _giving(_LINK_GENERATION)
    nvmlDeviceGetCurrPcieLinkWidth = nvmlDeviceGetMaxPcieLinkWidth = _giving(_LINK_WIDTH)
