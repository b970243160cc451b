"""A card's memory, and the checks that every access of a kernel goes through.

An address carries its owner in its top bits, so the host cannot follow a card's address, nor a card the host's or
another card's. Each byte has a shadow that says whether it is allocated, and whether it has been written.
"""

import ctypes
import mmap

import numba
import numpy as np

from rigtune.engine.kernels.codegen.addresses import bytes_at, ints_at

OWNER_SHIFT = 48
MAPPED = 0x40  # the owner of pinned host memory, as a card sees it
PAGE_BYTES = 2 * 2**20
_ARENA_BYTES = 2**38  # of addresses. None is used twice, so a stale one is caught
_NO_RESERVE = 0x4000
_UNWRITTEN, _WRITTEN = 1, 2
_LANES = 32

FAULTS = [None, "a misaligned access", "an access outside its memory", "a read of unwritten memory"]
# The words of the state that compiled code is given.
_FAULT, _FAULT_ADDRESS, _OWNER, _START, _PINNED, _SPARE = range(6)


@numba.njit(cache=True, _nrt=False)
def _reach(state, address, size_bytes, alignment, is_store):
    words = ints_at(state)
    owner = address >> OWNER_SHIFT
    host_address = address - (owner << OWNER_SHIFT)
    fault = 2
    if address & (alignment - 1):
        fault = 1
    elif owner == words[_OWNER] and 0 <= host_address - words[_START] <= _ARENA_BYTES - size_bytes:
        shadow = bytes_at(host_address + _ARENA_BYTES)
        least = np.uint8(_WRITTEN)
        for index in range(size_bytes):
            least = min(least, shadow[index])
        if least == _WRITTEN:
            return host_address
        if least == _UNWRITTEN and is_store:
            for index in range(size_bytes):
                shadow[index] = _WRITTEN
            return host_address
        fault = 3 if least == _UNWRITTEN else 2
    elif owner == MAPPED:
        pinned = ints_at(words[_PINNED])  # their number, then the start and end of each
        for index in range(pinned[0]):
            if pinned[1 + 2 * index] <= host_address and host_address + size_bytes <= pinned[2 + 2 * index]:
                return host_address
    if not words[_FAULT]:
        words[_FAULT] = fault
        words[_FAULT_ADDRESS] = address
    return words[_SPARE]


@numba.cfunc("int64(int64, int64, int64, int64, int64)", cache=True)
def reach(state, address, size_bytes, alignment, is_store):
    """Return where the host keeps a run of bytes. After a fault, that is a spare page."""
    return _reach(state, address, size_bytes, alignment, is_store)


@numba.cfunc("void(int64, int64, int64, int64, int64, int64)", cache=True)
def move_lanes(state, addresses, mask, size_bytes, is_store, packed):
    """Gather or scatter so many bytes for each lane."""
    for lane in range(_LANES):
        own = bytes_at(packed + lane * size_bytes)
        if mask >> lane & 1:
            memory = bytes_at(_reach(state, ints_at(addresses)[lane], size_bytes, size_bytes, is_store))
            for index in range(size_bytes):
                if is_store:
                    memory[index] = own[index]
                else:
                    own[index] = memory[index]
        elif not is_store:
            for index in range(size_bytes):
                own[index] = 0


@numba.cfunc("void(int64, int64)", cache=True)
def forget(address, size_bytes):
    """Each block finds its shared memory unwritten."""
    shadow = bytes_at((address & (2**OWNER_SHIFT - 1)) + _ARENA_BYTES)
    for index in range(size_bytes):
        shadow[index] = _UNWRITTEN


class FaultError(Exception):
    pass


def host_bytes(address, size_bytes):
    if address >> OWNER_SHIFT:
        raise FaultError(f"the host was given {address:#x}, which is a card's address")
    return np.frombuffer((ctypes.c_uint8 * size_bytes).from_address(address), np.uint8)


class PinnedRanges:
    def __init__(self):
        self.ends = {}  # by their starts
        self.table = np.zeros(4096, np.int64)

    def holds(self, address, size_bytes=1):
        return any(start <= address and address + size_bytes <= end for start, end in self.ends.items())

    def add(self, address, size_bytes):
        if any(start < address + size_bytes and address < end for start, end in self.ends.items()):
            raise FaultError("memory was pinned twice")
        self.ends[address] = address + size_bytes
        self._write_table()

    def remove(self, address):
        del self.ends[address]
        self._write_table()

    def _write_table(self):
        self.table[1 : 1 + 2 * len(self.ends)] = [edge for pair in self.ends.items() for edge in pair]
        self.table[0] = len(self.ends)


class Memory:
    def __init__(self, owner, pinned):
        self._mapping = mmap.mmap(-1, 2 * _ARENA_BYTES, mmap.MAP_PRIVATE | _NO_RESERVE)
        self._bytes = np.frombuffer(self._mapping, np.uint8)
        self._first = (owner << OWNER_SHIFT) + self._bytes.ctypes.data
        self._next_offset = 0
        self._spare = np.zeros(4096, np.uint8)
        self.sizes = {}  # of its allocations, by address
        self.state = np.zeros(6, np.int64)
        self.state[_OWNER:] = owner, self._bytes.ctypes.data, pinned.table.ctypes.data, self._spare.ctypes.data

    @property
    def used_bytes(self):
        return sum(whole_pages(size_bytes) for size_bytes in self.sizes.values())

    def reserve(self, size_bytes):
        """Return addresses that are not yet allocated."""
        address = self._first + self._next_offset
        self._next_offset += whole_pages(size_bytes) + PAGE_BYTES
        return address

    def allocate(self, size_bytes):
        address = self.reserve(size_bytes)
        self.shadow(address, size_bytes).fill(_UNWRITTEN)
        self.sizes[address] = size_bytes
        return address

    def free(self, address):
        size_bytes = whole_pages(self.sizes.pop(address))
        for start in (address - self._first, address - self._first + _ARENA_BYTES):
            self._mapping.madvise(mmap.MADV_DONTNEED, start, size_bytes)

    def shadow(self, address, size_bytes):
        return self._bytes[address - self._first + _ARENA_BYTES :][:size_bytes]

    def view(self, address, size_bytes, is_store):
        reach.ctypes(self.state.ctypes.data, address, size_bytes, 1, is_store)
        self.check()
        return host_bytes(address & (2**OWNER_SHIFT - 1), size_bytes)

    def check(self):
        fault, address = self.state[:_OWNER].tolist()
        self.state[_FAULT] = 0
        if fault:
            raise FaultError(f"{FAULTS[fault]} at {address:#x}")


def whole_pages(size_bytes):
    return -(-size_bytes // PAGE_BYTES) * PAGE_BYTES
