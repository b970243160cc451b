"""The kernel's memory-policy calls: ask for pages on certain nodes, and find out where they really are."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.machine.system_calls import system_call

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MODES = ("default", "preferred", "bind", "interleave", "local", "preferred-many", "weighted-interleave")
_MASK_BITS = 1024
_MAX_NODE = _MASK_BITS + 1  # the kernel uses one bit fewer than it is told
_POLICY_AT_ADDRESS = 2
_WITH_NUMA_BALANCING = 1 << 13
_SAMPLED_PAGES = 2048


@dataclass(frozen=True)
class Policy:
    mode: str = "default"
    nodes: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.mode} {format_ids(self.nodes)}".strip()


def on_nodes(nodes: tuple[int, ...]) -> Policy:
    return Policy("bind" if len(nodes) == 1 else "interleave", nodes)


def _mask_of(nodes: tuple[int, ...]) -> np.ndarray:
    """The kernel takes a bit for each node, in words of the machine's own byte order."""
    mask = np.zeros(_MASK_BITS // 64, np.uint64)
    for node in nodes:
        mask[node // 64] |= np.uint64(1 << node % 64)
    return mask


def set_policy(address: int, size_bytes: int, policy: Policy) -> None:
    mask = _mask_of(policy.nodes)
    system_call("mbind", address, size_bytes, _MODES.index(policy.mode), mask.ctypes.data, _MAX_NODE, 0)


def set_own_policy(policy: Policy, balancing: bool = False) -> None:
    """For all that this thread allocates from now on, and any program that it becomes."""
    mask = _mask_of(policy.nodes)
    flags = _WITH_NUMA_BALANCING if balancing else 0
    system_call("set_mempolicy", _MODES.index(policy.mode) | flags, mask.ctypes.data, _MAX_NODE)


def read_policy(address: int) -> Policy:
    """Return the policy in force at an address: the range's own, or else this thread's."""
    mode = np.zeros(1, np.int32)
    mask = _mask_of(())
    system_call("get_mempolicy", mode.ctypes.data, mask.ctypes.data, _MAX_NODE, address, _POLICY_AT_ADDRESS)
    if mode[0] == 0:
        system_call("get_mempolicy", mode.ctypes.data, mask.ctypes.data, _MAX_NODE, 0, 0)
    nodes = np.flatnonzero(np.unpackbits(mask.astype("<u8").view(np.uint8), bitorder="little"))
    return Policy(_MODES[mode[0] & 0xFF], tuple(nodes.tolist()))


def sampled_bytes_by_node(address: int, size_bytes: int) -> dict[int, float]:
    """Ask move_pages where a random sample of pages lies, and scale it to the range. Untouched pages lie nowhere."""
    pages = size_bytes // PAGE_BYTES
    chosen = np.random.default_rng(0).choice(pages, min(pages, _SAMPLED_PAGES), replace=False)
    addresses = address + chosen.astype(np.int64) * PAGE_BYTES
    status = np.zeros(len(chosen), np.int32)
    system_call("move_pages", 0, len(chosen), addresses.ctypes.data, 0, status.ctypes.data, 0)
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
