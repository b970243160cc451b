"""The system calls that the C library does not wrap. Their numbers differ between architectures."""

import ctypes
import errno
import os
import platform
import sys
from typing import Literal

Call = Literal["mbind", "get_mempolicy", "set_mempolicy", "move_pages", "perf_event_open", "futex"]

_CALLS: tuple[Call, ...] = ("mbind", "get_mempolicy", "set_mempolicy", "move_pages", "perf_event_open", "futex")
_GENERIC = (235, 236, 237, 239, 241, 98)  # the table that newer architectures share
_POWER = (259, 260, 261, 301, 319, 221)
NUMBERS = {
    "x86_64": (237, 239, 238, 279, 298, 202),
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
    "loongarch64": _GENERIC,
    "ppc64le": _POWER,
    "ppc64": _POWER,
    "s390x": (268, 269, 270, 310, 331, 238),
}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def number_of(call: Call) -> int:
    """Raise OSError where the number is unknown: a guess would make some other call."""
    # The kernel names its own architecture, whose numbers a 32-bit program does not use.
    architecture = platform.machine() if sys.maxsize > 2**32 else f"32-bit {platform.machine()}"
    if architecture not in NUMBERS:
        raise OSError(errno.ENOSYS, f"Rigtune does not know the number of {call} on {architecture}")
    return NUMBERS[architecture][_CALLS.index(call)]


def system_call(call: Call, *arguments: int) -> int:
    """Pointers are given as addresses."""
    result: int = _libc.syscall(*map(ctypes.c_long, (number_of(call), *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
