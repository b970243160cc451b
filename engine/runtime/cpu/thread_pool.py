"""Pinned threads that run one phase's program together. The caller's own thread is the first of them."""

import ctypes
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.codegen.records import LINE_BYTES, Address
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps.buffers import PRIVATE, SHARED
from rigtune.engine.kernels.threads import main_loop
from rigtune.engine.kernels.threads.barrier import BarrierNode, EventCount
from rigtune.engine.kernels.threads.tasks import CURSOR_BYTES
from rigtune.engine.kernels.threads.worker import Group, Job, StepCounters, Worker
from rigtune.engine.machine.arrangement import Arrangement, PinnedThread
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.memory.pages import PAGE_BYTES
from rigtune.engine.runtime.batch import Batch
from rigtune.engine.runtime.cpu.batch_layout import JobWriter, rows_by_segment
from rigtune.engine.runtime.cpu.binding.binder import LoadedModel
from rigtune.engine.runtime.cpu.program import Program
from rigtune.engine.runtime.memory.regions import Allocator, Region
from rigtune.engine.runtime.pinning import pinned

POST_JOB = Kernel(main_loop.post_job)
SERVE_JOBS = Kernel(main_loop.serve_jobs)
_SPIN_NS = 1_000_000  # outlasts the sampling between two tokens
_BARRIER_FAN_IN = 8
_DECODE_STEAL_REACH = 2  # a look at a neighbour's cursor is a cache miss, and a decode step lasts microseconds


class _Arena:
    """Hands out arrays from a region, each on cache lines of its own."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._used_bytes = 0

    def take(self, dtype: Any, count: int = 1, alignment: int = 2 * LINE_BYTES) -> NDArray[Any]:
        start = round_up(self._used_bytes, alignment)
        self._used_bytes = start + np.dtype(dtype).itemsize * count
        assert self._used_bytes <= self._region.size_bytes
        return self._region.bytes[start : self._used_bytes].view(dtype)


class _WorkerMemory:
    """What one worker writes to, on pages of its own."""

    def __init__(self, arena: _Arena, step_count: int, private_bytes: int) -> None:
        self.state = arena.take(Worker.dtype, alignment=PAGE_BYTES)
        self.address: Address = self.state.ctypes.data
        self.cursors = arena.take(np.uint8, 2 * CURSOR_BYTES)
        self.counters = arena.take(StepCounters.dtype, step_count)
        self.private = arena.take(np.uint8, private_bytes)


class ThreadPool:
    """A worker's rank is its index in `threads`."""

    def __init__(
        self, loaded: LoadedModel, phase: Phase, capacity: int, arrangement: Arrangement, allocator: Allocator
    ) -> None:
        self._loaded = loaded
        self.threads = arrangement.decode if phase is Phase.DECODE else arrangement.prompt
        # Programs differ only in the addresses of the weights, and in which KV chunks they read.
        places = {(thread.home, thread.memory_node) for thread in self.threads}
        self._programs = {(home, node): Program(loaded, phase, capacity, home, node) for home, node in places}
        any_program = next(iter(self._programs.values()))
        self.steps = any_program.steps
        self._allocate(any_program.buffers.size_bytes, arrangement, allocator)
        self._write_workers(phase, arrangement)
        self._job_writer = JobWriter(self._job, capacity, loaded)
        self._post_job = POST_JOB.callable(1)
        self._start()

    @property
    def counters(self) -> list[NDArray[Any]]:
        """StepCounters[steps] for each worker."""
        return [worker.counters for worker in self._workers]

    def run(self, batch: Batch, logits: NDArray[np.float32], timed: bool) -> None:
        # This is quicker than NumPy's way to an address.
        address = ctypes.addressof(ctypes.c_char.from_buffer(logits.data)) if len(logits) else 0
        self._job_writer.write(batch, address, timed)
        with pinned(self.threads[0].cpu):
            if batch.segments[0].hidden is None:
                self._post_job(self._workers[0].address)
            else:
                self._run_with_hidden(batch)

    def affinities(self) -> list[set[int]]:
        """Read back from the kernel where each worker may run."""
        others = [os.sched_getaffinity(thread.native_id or 0) for thread in self._started]
        with pinned(self.threads[0].cpu):
            return [os.sched_getaffinity(0), *others]

    def close(self) -> None:
        self._job["token_count"] = 0
        POST_JOB(self._workers[0].address)
        for thread in self._started:
            thread.join()

    def _run_with_hidden(self, batch: Batch) -> None:
        buffer = self._loaded.plan.hidden
        assert buffer
        view = next(iter(self._programs.values())).buffers.view(buffer)
        held = self.shared.bytes[view.offset_bytes :][: batch.token_count * view.stride_bytes]
        hidden = held.view(np.float32).reshape(batch.token_count, -1)[:, : buffer.columns]
        places = list(zip(batch.segments, rows_by_segment(batch), strict=True))
        for segment, rows in places:
            hidden[rows] = segment.hidden
        self._post_job(self._workers[0].address)
        for segment, rows in places:
            hidden.take(rows, axis=0, out=segment.hidden)

    def _allocate(self, buffer_bytes: dict[int, int], arrangement: Arrangement, allocator: Allocator) -> None:
        counter_bytes = len(self.steps) * StepCounters.dtype.itemsize
        worker_bytes = round_up(buffer_bytes[PRIVATE] + counter_bytes, PAGE_BYTES) + 2 * PAGE_BYTES
        workers_by_node = Counter(thread.memory_node for thread in self.threads)
        self.scratch = {
            node: allocator.on_node(count * worker_bytes + PAGE_BYTES, node) for node, count in workers_by_node.items()
        }
        self.shared = allocator.allocate(buffer_bytes[SHARED], arrangement.policy_on(tuple(workers_by_node)))
        self._arenas = {node: _Arena(region) for node, region in self.scratch.items()}

        callers_arena = self._arenas[self.threads[0].memory_node]
        self._job = callers_arena.take(Job.dtype)
        self._job_posted = callers_arena.take(EventCount.dtype)
        self._all_arrived = callers_arena.take(EventCount.dtype)
        self._workers = [
            _WorkerMemory(self._arenas[thread.memory_node], len(self.steps), buffer_bytes[PRIVATE])
            for thread in self.threads
        ]

    def _write_workers(self, phase: Phase, arrangement: Arrangement) -> None:
        self._cursor_tables: list[NDArray[np.int64]] = []  # the workers hold their addresses
        whole_pool = self._groups(lambda thread: 0)
        by_node = self._groups(lambda thread: thread.memory_node)
        by_rows = self._groups(lambda thread: thread.home) if arrangement.rows_are_split else whole_pool
        for rank, thread in enumerate(self.threads):
            memory = self._workers[rank]
            worker = Worker(
                job=self._job.ctypes.data,
                job_posted=self._job_posted.ctypes.data,
                barrier_node=0,  # until the tree is built. A single thread needs none
                all_arrived=self._all_arrived.ctypes.data,
                spin_ns=_SPIN_NS if len(self.threads) <= arrangement.spin_limit else 0,
                steps=self._programs[thread.home, thread.memory_node].address,
                step_count=len(self.steps),
                counters=memory.counters.ctypes.data,
                shared=self.shared.address,
                private=memory.private.ctypes.data,
                steal_reach=_DECODE_STEAL_REACH if phase is Phase.DECODE else len(self.threads),
                pool=whole_pool[rank],
                node_group=by_node[rank],
                matrix_group=by_rows[rank],
            )
            memory.state[0] = worker.values()
        self._build_barrier_tree()

    def _groups(self, key: Callable[[PinnedThread], Hashable]) -> dict[int, Group]:
        """Return, by rank, each worker's view of the group of those with its key."""
        groups = {}
        for ranks in grouped(range(len(self.threads)), lambda rank: key(self.threads[rank])):
            cursors = np.array([self._workers[rank].cursors.ctypes.data for rank in ranks], np.int64)
            self._cursor_tables.append(cursors)
            for rank_in_group, rank in enumerate(ranks):
                groups[rank] = Group(rank=rank_in_group, size=len(ranks), cursors=cursors.ctypes.data)
        return groups

    def _build_barrier_tree(self) -> None:
        """Threads meet in groups within an L3 domain, then within a node, and only then across the links."""
        Child = tuple[int, NDArray[np.int64]]  # its memory node, and its field for the address of its parent

        def join(children: list[Child]) -> Child:
            if len(children) == 1:
                return children[0]
            node = children[0][0]
            parent = self._arenas[node].take(BarrierNode.dtype)
            parent[0] = BarrierNode(expected=len(children)).values()
            for _, link in children:
                link[0] = parent.ctypes.data
            return node, parent["parent"]

        def l3_domain(rank: int) -> Hashable:
            return self.threads[rank].memory_node, self.threads[rank].l3

        groups = []
        for ranks in grouped(range(len(self.threads)), l3_domain):
            leaves = [(self.threads[rank].memory_node, self._workers[rank].state["barrier_node"]) for rank in ranks]
            groups += [join(leaves[at : at + _BARRIER_FAN_IN]) for at in range(0, len(leaves), _BARRIER_FAN_IN)]
        join([join(of_one_node) for of_one_node in grouped(groups, lambda child: child[0])])

    def _start(self) -> None:
        self._started: list[threading.Thread] = []
        try:
            for rank in range(1, len(self.threads)):
                # The thread holds the pool, so its memory outlives it.
                thread = threading.Thread(target=self._serve, args=(rank,), name="rigtune-worker", daemon=True)
                with pinned(self.threads[rank].cpu):  # a new thread inherits its affinity
                    thread.start()
                self._started.append(thread)
        except (RuntimeError, OSError) as error:
            self.close()
            raise RigtuneError(f"Cannot start {len(self.threads)} threads: {error}. Use fewer.") from error

    def _serve(self, rank: int) -> None:
        SERVE_JOBS(self._workers[rank].address)
