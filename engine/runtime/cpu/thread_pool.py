"""Pinned threads that run one program together. The caller's own thread is the first of them."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.units import round_up
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps.rows import PRIVATE, SHARED
from rigtune.engine.kernels.threads import worker
from rigtune.engine.kernels.threads.barrier import GATE, GATHERING
from rigtune.engine.machine.arrangement import Arrangement, Seat
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.memory.pages import PAGE_BYTES
from rigtune.engine.runtime.cpu.program import Program
from rigtune.engine.runtime.memory.regions import Allocator, Region
from rigtune.engine.runtime.pinning import pinned

LEAD, FOLLOW = Kernel(worker.lead), Kernel(worker.follow)
_SPIN_NS = 1_000_000  # outlasts the sampling between two tokens
_GATHERING_SIZE = 8
_DECODE_STEAL_REACH = 2  # a look at a neighbour's cursor is a cache miss, and a decode step lasts microseconds
_SLOT_BYTES = 128


class _Arena:
    """Hands out records from a region, each on cache lines of its own."""

    def __init__(self, region: Region) -> None:
        self._region, self._used_bytes = region, 0

    def take(self, dtype: Any, count: int = 1, alignment: int = _SLOT_BYTES) -> NDArray[Any]:
        start = round_up(self._used_bytes, alignment)
        self._used_bytes = start + np.dtype(dtype).itemsize * count
        assert self._used_bytes <= self._region.size_bytes
        return self._region.bytes[start : self._used_bytes].view(dtype)


class Team:
    def __init__(
        self,
        seats: tuple[Seat, ...],
        arrangement: Arrangement,
        allocator: Allocator,
        program_for: Callable[[int, int], Program],
        decoding: bool,
    ) -> None:
        self.seats = seats
        self._programs = {place: program_for(*place) for place in {(seat.home, seat.memory_node) for seat in seats}}
        program = next(iter(self._programs.values()))
        self.steps = program.steps
        sizes = program.buffers.size_bytes
        seat_bytes = round_up(sizes[PRIVATE] + len(self.steps) * worker.TALLY.itemsize, PAGE_BYTES) + 2 * PAGE_BYTES
        by_node = {ranks[0].memory_node: len(ranks) for ranks in grouped(seats, lambda seat: seat.memory_node)}
        self.scratch = {
            node: allocator.on_node(count * seat_bytes + PAGE_BYTES, node) for node, count in by_node.items()
        }
        self.shared = allocator.allocate(sizes[SHARED], arrangement.policy_on(tuple(by_node)))
        self._arenas = {node: _Arena(region) for node, region in self.scratch.items()}

        first = self._arenas[seats[0].memory_node]
        self._job, job_gate, gate = first.take(worker.JOB), first.take(GATE), first.take(GATE)
        self._workers, self.tallies, cursors = [], [], []
        for seat in seats:
            arena = self._arenas[seat.memory_node]
            state = arena.take(worker.WORKER, alignment=PAGE_BYTES)
            self._workers.append(state)
            cursors.append(arena.take(np.uint8, 2 * worker.CURSOR_BYTES).ctypes.data)
            self.tallies.append(arena.take(worker.TALLY, len(self.steps)))
            state["private"], state["shared"] = arena.take(np.uint8, sizes[PRIVATE]).ctypes.data, self.shared.address
            state["job"], state["job_gate"], state["gate"] = (r.ctypes.data for r in (self._job, job_gate, gate))
            state["steps"], state["step_count"] = self._programs[seat.home, seat.memory_node].address, len(self.steps)
            state["tallies"] = self.tallies[-1].ctypes.data
            state["spin_ns"] = _SPIN_NS if len(seats) <= arrangement.spin_limit else 0
            state["steal_reach"] = _DECODE_STEAL_REACH if decoding else len(seats)
        self._cursor_tables: list[NDArray[np.int64]] = []
        self._form_crews("team", cursors, lambda seat: 0)
        self._form_crews("home_crew", cursors, lambda seat: seat.memory_node)
        self._form_crews("matrix_crew", cursors, lambda seat: seat.home if arrangement.rows_are_split else 0)
        self._plant_barrier()
        self._start()

    def run(self, tokens: NDArray[np.int64], position: int, results: NDArray[np.float32], timed: bool) -> None:
        """Evaluate the tokens, and write the logits of the last `len(results)` of them."""
        self._job[0] = (
            tokens.ctypes.data,
            len(tokens),
            position,
            len(tokens) - len(results),
            results.ctypes.data,
            timed,
        )
        with pinned(self.seats[0].cpu):
            LEAD(self._workers[0].ctypes.data)

    def affinities(self) -> list[set[int]]:
        """Read back from the kernel where each worker may run."""
        with pinned(self.seats[0].cpu):
            return [os.sched_getaffinity(thread_id) for thread_id in (0, *(t.native_id or 0 for t in self._threads))]

    def close(self) -> None:
        self._job["token_count"] = 0
        LEAD(self._workers[0].ctypes.data)
        for thread in self._threads:
            thread.join()

    def _form_crews(self, field: str, cursors: list[int], key: Callable[[Seat], Hashable]) -> None:
        for ranks in grouped(range(len(self.seats)), lambda rank: key(self.seats[rank])):
            self._cursor_tables.append(np.array([cursors[rank] for rank in ranks], np.int64))
            for crew_rank, rank in enumerate(ranks):
                self._workers[rank][field] = (crew_rank, len(ranks), self._cursor_tables[-1].ctypes.data)

    def _plant_barrier(self) -> None:
        """Gather in groups within an L3 domain, then within a node, and only then across the links."""
        Member = tuple[int, NDArray[np.int64]]  # its node, and the field that names the gathering it joins

        def gather(members: list[Member]) -> Member:
            if len(members) == 1:
                return members[0]
            node = members[0][0]
            gathering = self._arenas[node].take(GATHERING)
            gathering["expected"] = len(members)
            for _, link in members:
                link[0] = gathering.ctypes.data
            return node, gathering["parent"]

        groups = []
        for ranks in grouped(range(len(self.seats)), lambda rank: (self.seats[rank].memory_node, self.seats[rank].l3)):
            members = [(self.seats[rank].memory_node, self._workers[rank]["gathering"]) for rank in ranks]
            groups += [gather(members[at : at + _GATHERING_SIZE]) for at in range(0, len(members), _GATHERING_SIZE)]
        gather([gather(members) for members in grouped(groups, lambda member: member[0])])

    def _start(self) -> None:
        self._threads: list[threading.Thread] = []
        try:
            for seat, state in zip(self.seats[1:], self._workers[1:], strict=True):
                # The thread holds the team, so its memory outlives it.
                thread = threading.Thread(target=self._follow, args=(state,), name="rigtune-worker", daemon=True)
                with pinned(seat.cpu):  # a new thread inherits its affinity
                    thread.start()
                self._threads.append(thread)
        except (RuntimeError, OSError) as error:
            self.close()
            raise RigtuneError(f"Cannot start {len(self.seats)} threads: {error}. Use fewer.") from error

    def _follow(self, state: NDArray[Any]) -> None:
        FOLLOW(state.ctypes.data)
