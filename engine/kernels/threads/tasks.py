"""Divides a step's work among the workers: evenly where pieces are alike, and by work stealing where they are not.

Each member of a group owns a run of the tasks, and a cursor that counts how many of them are claimed.
"""

from rigtune.engine.kernels.codegen.addresses import atomic_add, atomic_load, ints_at
from rigtune.engine.kernels.codegen.records import LINE_BYTES, Address
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.threads.worker import Group, Worker

CURSOR_BYTES = 2 * LINE_BYTES  # CPUs fetch lines in pairs


@compiled
def my_share(worker: Worker, first: int, end: int) -> tuple[int, int]:
    """Return this worker's part of a range of equal, small pieces of work."""
    if worker.repeated:
        return first, end
    count = end - first
    rank = worker.pool.rank
    return first + count * rank // worker.pool.size, first + count * (rank + 1) // worker.pool.size


@compiled
def _cursor(worker: Worker, group: Group, rank: int) -> Address:
    return ints_at(group.cursors)[rank] + worker.parity * CURSOR_BYTES


@compiled
def clear_next_cursor(worker: Worker) -> None:
    """Steps use a worker's two cursors in turn, so the one being cleared has no reader until the barrier opens."""
    worker.parity ^= 1
    ints_at(_cursor(worker, worker.pool, worker.pool.rank))[0] = 0


@compiled
def run_of(group: Group, rank: int, task_count: int) -> tuple[int, int]:
    """Return the first of the tasks that a member owns, and their end."""
    return task_count * rank // group.size, task_count * (rank + 1) // group.size


@compiled
def _turn_to(worker: Worker, group: Group, rank: int) -> None:
    worker.cursor = _cursor(worker, group, rank)
    worker.first_task, worker.end_task = run_of(group, rank, worker.task_count)


@compiled
def first_task(worker: Worker, group: Group, task_count: int) -> int:
    """Divide a step's tasks among a group and claim one, or return -1. A step may do this once."""
    worker.task_count = task_count
    worker.neighbours_tried = 0
    _turn_to(worker, group, group.rank)
    return next_task(worker, group)


@compiled
def next_task(worker: Worker, group: Group) -> int:
    """Claim the next task of this worker's own run, and after that of its neighbours' runs, or return -1."""
    while True:
        if worker.first_task + atomic_load(worker.cursor) < worker.end_task:
            task = worker.first_task + atomic_add(worker.cursor, 1)
            if task < worker.end_task:
                return task
        if worker.task_count <= group.size:  # a neighbour's only task is best left to it, for it may have read it ahead
            return -1
        if worker.neighbours_tried >= min(group.size - 1, worker.steal_reach):
            return -1
        worker.neighbours_tried += 1
        _turn_to(worker, group, (group.rank + worker.neighbours_tried) % group.size)
