"""Memory that is placed on its nodes before anything is written to it."""

import copy
import mmap
from contextlib import suppress
from functools import partial

import numpy as np

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.units import format_bytes, round_up
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.memory import pages
from rigtune.engine.machine.memory.pages import PAGE_BYTES, Policy
from rigtune.engine.runtime.pinning import pinned, run_pinned

HUGE_PAGE_BYTES = 2 * 2**20


class Region:
    """Zeroed, page-aligned memory, which is unmapped once nothing refers to it."""

    def __init__(self, size_bytes: int, huge_pages: bool) -> None:
        self.size_bytes = round_up(max(1, size_bytes), PAGE_BYTES)
        try:
            # The margins keep the kernel from merging it with a neighbour, so that numa_maps lists it alone.
            mapping = mmap.mmap(-1, self.size_bytes + 2 * HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
        except OSError as error:
            raise RigtuneError(
                f"Cannot allocate {format_bytes(size_bytes)}: {error.strerror}. Free some memory or raise ulimit -v."
            ) from error
        whole = np.frombuffer(mapping, np.uint8)
        start = HUGE_PAGE_BYTES - whole.ctypes.data % HUGE_PAGE_BYTES
        self.bytes = whole[start : start + self.size_bytes]
        self.address: int = self.bytes.ctypes.data
        self._mapping = mapping
        self._start = start
        with suppress(OSError):  # a kernel without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE, start, self.size_bytes)

    def first(self, size_bytes: int) -> "Region":
        """Return a view of its first pages."""
        part = copy.copy(self)
        part.size_bytes = size_bytes
        part.bytes = self.bytes[:size_bytes]
        return part

    def give_back(self, start: int, end: int) -> None:
        """Free whole pages. They keep their policy, and are zeros when they are next touched."""
        self._mapping.madvise(mmap.MADV_DONTNEED, self._start + start, end - start)


class Allocator:
    def __init__(self, arrangement: Arrangement, report: Report) -> None:
        self._arrangement = arrangement
        self._report = report
        self._denied = False

    def on_node(self, size_bytes: int, node: int) -> Region:
        return self.allocate(size_bytes, self._arrangement.policy_on((node,)))

    def allocate(self, size_bytes: int, policy: Policy) -> Region:
        region = Region(size_bytes, self._arrangement.settings.huge_pages)
        if not self._bind(region, policy):
            self._touch(region, policy.nodes)
        return region

    def reserve(self, size_bytes: int, nodes: tuple[int, ...]) -> Region:
        """For memory that may never be needed. It takes none until it is written to."""
        region = Region(size_bytes, self._arrangement.settings.huge_pages)
        self._bind(region, self._arrangement.policy_on(nodes))
        return region

    def commit(self, region: Region, start: int, end: int, node: int) -> None:
        """Reserved bytes are about to be written for the first time, perhaps from another node than theirs."""
        if self._denied and node in self._arrangement.node_cpus:
            with pinned(self._arrangement.node_cpus[node][0]):
                region.bytes[start:end:PAGE_BYTES] = 0

    def _bind(self, region: Region, policy: Policy) -> bool:
        """Return whether the kernel will follow the policy."""
        if not policy.nodes:
            return True
        try:
            pages.set_policy(region.address, region.size_bytes, policy)
        except OSError as error:
            if not self._denied:
                self._report(
                    Notice(
                        f"The kernel refused a memory policy ({error.strerror}), so pages are placed by first touch "
                        "from pinned threads, and NUMA balancing may move them. In Docker, add --cap-add SYS_NICE."
                    )
                )
            self._denied = True
            return False
        return True

    def _touch(self, region: Region, nodes: tuple[int, ...]) -> None:
        """Fault the pages in from CPUs of the nodes, a huge page each in turn."""
        served = self._arrangement.node_cpus
        groups = [served[node] for node in nodes if node in served]
        cpus = [cpu for turn in zip(*groups, strict=False) for cpu in turn]

        def touch(turn: int) -> None:
            for start in range(turn * HUGE_PAGE_BYTES, region.size_bytes, len(cpus) * HUGE_PAGE_BYTES):
                region.bytes[start : start + HUGE_PAGE_BYTES].fill(0)

        if cpus:
            run_pinned([(cpu, partial(touch, turn)) for turn, cpu in enumerate(cpus)])
