"""The kernel's memory-policy calls: ask for pages on certain nodes, and find out where they really are."""

import ctypes
import os
import platform
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rigtune.engine.idlist import format_ids

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MODES = ("default", "preferred", "bind", "interleave", "local", "preferred-many", "weighted-interleave")
_CALLS = (237, 238, 239, 279) if platform.machine() == "x86_64" else (235, 237, 236, 239)
_MBIND, _SET_MEMPOLICY, _GET_MEMPOLICY, _MOVE_PAGES = _CALLS
_MASK_BITS = 1024
_MAX_NODE = _MASK_BITS + 1  # the kernel uses one bit fewer than it is told
_POLICY_AT_ADDRESS = 2
_WITH_NUMA_BALANCING = 1 << 13
_SAMPLED_PAGES = 2048

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Policy:
    mode: str = "default"
    nodes: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.mode} {format_ids(self.nodes)}".strip()


def on_nodes(nodes: tuple[int, ...]) -> Policy:
    return Policy("bind" if len(nodes) == 1 else "interleave", nodes)


def _syscall(*arguments: int) -> None:
    if _libc.syscall(*map(ctypes.c_long, arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mask_of(policy: Policy) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(sum(1 << node for node in policy.nodes).to_bytes(_MASK_BITS // 8, "little"))


def set_policy(address: int, size_bytes: int, policy: Policy) -> None:
    mask = _mask_of(policy)
    _syscall(_MBIND, address, size_bytes, _MODES.index(policy.mode), ctypes.addressof(mask), _MAX_NODE, 0)


def set_own_policy(policy: Policy, balancing: bool = False) -> None:
    """For all that this thread allocates from now on, and any program that it becomes."""
    mask = _mask_of(policy)
    flags = _WITH_NUMA_BALANCING if balancing else 0
    _syscall(_SET_MEMPOLICY, _MODES.index(policy.mode) | flags, ctypes.addressof(mask), _MAX_NODE)


def read_policy(address: int) -> Policy:
    """Return the policy in force at an address: the range's own, or else this thread's."""
    mode, mask = np.zeros(1, np.int32), np.zeros(_MASK_BITS // 8, np.uint8)
    _syscall(_GET_MEMPOLICY, mode.ctypes.data, mask.ctypes.data, _MAX_NODE, address, _POLICY_AT_ADDRESS)
    if mode[0] == 0:
        _syscall(_GET_MEMPOLICY, mode.ctypes.data, mask.ctypes.data, _MAX_NODE, 0, 0)
    nodes = np.flatnonzero(np.unpackbits(mask, bitorder="little"))
    return Policy(_MODES[mode[0] & 0xFF], tuple(nodes.tolist()))


def sampled_bytes_by_node(address: int, size_bytes: int) -> dict[int, float]:
    """Ask move_pages where a random sample of pages lies, and scale it to the range. Untouched pages lie nowhere."""
    pages = size_bytes // PAGE_BYTES
    chosen = np.random.default_rng(0).choice(pages, min(pages, _SAMPLED_PAGES), replace=False)
    addresses, status = address + chosen.astype(np.int64) * PAGE_BYTES, np.zeros(len(chosen), np.int32)
    _syscall(_MOVE_PAGES, 0, len(chosen), addresses.ctypes.data, 0, status.ctypes.data, 0)
    return {node: count * size_bytes / len(chosen) for node, count in Counter(status.tolist()).items() if node >= 0}


def mapped_bytes_by_node(address: int, size_bytes: int) -> dict[int, float]:
    """Add up the kernel's own counts for the mappings that start inside a range."""
    totals: dict[int, float] = {}
    for line in Path("/proc/self/numa_maps").read_text(errors="replace").splitlines():
        page = re.search(r"kernelpagesize_kB=(\d+)", line)
        if page and 0 <= int(line.split()[0], 16) - address < size_bytes:
            for node, count in re.findall(r" N(\d+)=(\d+)", line):
                totals[int(node)] = totals.get(int(node), 0) + int(count) * int(page[1]) * 1024
    return totals
