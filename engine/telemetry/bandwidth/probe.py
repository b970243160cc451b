"""Pinned threads and bound buffers, far larger than the caches, for measuring memory."""

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes, round_up
from rigtune.engine.kernels.library import Kernel, prepare
from rigtune.engine.kernels.plain_read import chase, plain_read
from rigtune.engine.machine.arrangement import PinnedThread, arrange
from rigtune.engine.machine.memory.free_memory import read_free_memory
from rigtune.engine.machine.topology import Topology
from rigtune.engine.runtime.memory.regions import HUGE_PAGE_BYTES, Allocator, Region

READ = Kernel(plain_read)
CHASE = Kernel(chase)
_CACHE_MULTIPLE = 8
_MIN_TOTAL_BYTES = 512 * 2**20


class Probe:
    def __init__(self, topology: Topology, settings: Settings, report: Report) -> None:
        self._topology = topology
        self.arrangement = arrange(topology, settings)
        for notice in self.arrangement.notices:
            report(notice)
        prepare([READ, CHASE], report)
        self.readers = list(self.arrangement.decode)
        self._allocator = Allocator(self.arrangement, report)

    def buffers(self, readers: list[PinnedThread], memory_node: int | None = None) -> list[Region]:
        """One for each reader: on `memory_node`, or else on its own."""
        caches = {thread.l3 for thread in readers if thread.l3 is not None}
        cache_bytes = sum(self._topology.l3_domains[l3].size_bytes or 0 for l3 in caches)
        each_bytes = round_up(max(_MIN_TOTAL_BYTES, _CACHE_MULTIPLE * cache_bytes) // len(readers), HUGE_PAGE_BYTES)
        nodes = [thread.memory_node if memory_node is None else memory_node for thread in readers]
        _check_room(nodes, each_bytes)
        return [self._allocator.on_node(each_bytes, node) for node in nodes]


def _check_room(nodes: list[int], each_bytes: int) -> None:
    free = read_free_memory()
    needs = [(nodes.count(node) * each_bytes, free.node_bytes.get(node)) for node in set(nodes)]
    for needed_bytes, free_bytes in [*needs, (len(nodes) * each_bytes, free.total_bytes)]:
        if free_bytes is not None and needed_bytes > free_bytes:
            sizes = f"needs {format_bytes(needed_bytes)} and has {format_bytes(free_bytes)}"
            raise RigtuneError(f"Measuring bandwidth {sizes} free. Free some memory.")
