"""Runs a decode program's kernels one task at a time, to learn what each task is and what it costs.

No rule of the engine is repeated here. A kernel says how many tasks it has and who shares them, by trying to claim one.
It then runs any one task alone when it is told that there are as many workers as tasks.
"""

import ctypes
from dataclasses import dataclass, field

import numpy as np
from llvmlite import ir

from rigtune.engine.base.phase import Phase
from rigtune.engine.kernels.codegen.addresses import call_at, ints_at, viewer
from rigtune.engine.kernels.codegen.records import LINE_BYTES, Address
from rigtune.engine.kernels.codegen.staging import Int, Pointer, call, loop, staged
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps.attention.decode import attend_splits
from rigtune.engine.kernels.threads.barrier import BarrierNode, now_ns
from rigtune.engine.kernels.threads.reading_ahead import fetch_constants
from rigtune.engine.kernels.threads.tasks import first_task, next_task
from rigtune.engine.kernels.threads.worker import Step, Worker
from rigtune.engine.machine.cores import grouped
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS
from rigtune.engine.runtime.batch import Batch, Pass, Segment
from rigtune.engine.runtime.cpu.binding.buffers import padded

_PASSES = 5
_GROUPS = ("pool", "node_group", "matrix_group")
_ALL_CLAIMED = 2**40
_worker_at = viewer(Worker)
_step_at = viewer(Step)
_WORKER_BYTES = Worker.dtype.itemsize
_STEP_BYTES = Step.dtype.itemsize


@dataclass
class Tasks:
    """Those of one step that one group of workers shares."""

    group: str  # the workers' field for it
    ns: np.ndarray  # with the weights in the cache
    bytes: np.ndarray
    readers: int = 1  # so many neighbouring tasks read the same bytes
    first_ns: float = 0  # more for a worker's first task, which fetches activations from other cores


@dataclass
class TracedStep:
    name: str
    own_ns: np.ndarray  # by rank: all that is not a task
    tasks: dict[int, Tasks] = field(default_factory=dict)  # by rank
    own_bytes: np.ndarray | None = None  # by rank
    ahead_bytes: np.ndarray | None = None  # by rank: how far into the next product it reads, if its barrier is slow
    fetch_ns: float = 0  # for the constants of the steps after its barrier
    reads_weights: bool = False
    repeated: bool = False
    waits: bool = True
    count: int = 1  # of the steps of a token that it stands for

    @property
    def distinct_bytes(self):
        groups = {id(tasks): tasks for tasks in self.tasks.values()}.values()
        own_bytes = 0 if self.own_bytes is None else self.own_bytes.sum()
        return own_bytes + sum(tasks.bytes.sum() / tasks.readers for tasks in groups)


def time_calls(workers: Address, count: int, index: int, elapsed_ns: Address) -> None:
    """Run one step as each of Worker[count] in turn."""
    for turn in range(count):
        address = workers + turn * _WORKER_BYTES
        step = _step_at(_worker_at(address).steps + index * _STEP_BYTES)
        started_ns = now_ns()
        call_at(step.kernel, (address, step.arguments))
        ints_at(elapsed_ns)[turn] = now_ns() - started_ns


def time_fetching(worker: Address, index: int, elapsed_ns: Address) -> None:
    """Do what every worker does on reaching a step's barrier."""
    started_ns = now_ns()
    fetch_constants(_step_at(_worker_at(worker).steps + index * _STEP_BYTES))
    ints_at(elapsed_ns)[0] = now_ns() - started_ns


def wait_for_ever(workers: Address, count: int, index: int) -> None:
    """Let each do all that it would at a step's barrier, if that never opened."""
    for turn in range(count):
        address = workers + turn * _WORKER_BYTES
        step = _step_at(_worker_at(address).steps + index * _STEP_BYTES)
        if step.read_ahead:
            call_at(step.read_ahead, (address, step.next_product))


def claim(worker_address: Address, group_index: int, task_count: int, out: Address) -> None:
    """Without a count, the worker's next task. It gives the task, and how many neighbours have been tried."""
    worker = _worker_at(worker_address)
    group = (worker.pool, worker.node_group, worker.matrix_group)[group_index]
    ints_at(out)[0] = next_task(worker, group) if task_count < 0 else first_task(worker, group, task_count)
    ints_at(out)[1] = worker.neighbours_tried


@staged
def _flush_lines(start: Pointer, size_bytes: Int) -> None:
    with loop(size_bytes, LINE_BYTES) as offset:
        call("llvm.x86.sse2.clflush", ir.VoidType(), start + offset)
    start.builder.fence("seq_cst")


def flush(start: Address, size_bytes: int) -> None:
    _flush_lines(start, size_bytes)


class Team:
    """A pool's workers, which claim tasks by the engine's own code and meet in its own tree."""

    def __init__(self, runner):
        pool = runner.pools[Pass.DECODE]
        self.threads = pool.threads
        self.interleaved = runner.settings.placement == "interleave"
        self.socket_of_node = {core.node: core.package for core in runner.topology.cores}
        self._workers = pool._workers
        self._claimed = np.zeros(2, np.int64)
        self._claimed_address = self._claimed.ctypes.data
        self._claim = Kernel(claim)

    def begin_step(self):
        for worker in self._workers:
            worker.cursors.fill(0)

    def claims(self, rank, tasks):
        """Yield each task that a worker gets, and last of all -1, each with the neighbours that it has tried so far."""
        task_count = len(tasks.ns)
        task = 0
        while task >= 0:
            self._claim(self._workers[rank].address, _GROUPS.index(tasks.group), task_count, self._claimed_address)
            task, neighbours = self._claimed.tolist()
            task_count = -1
            yield task, neighbours

    def barrier_path(self, rank):
        """The nodes from the worker's own to the root, each as its address and the arrivals that it expects."""
        path = []
        address = int(self._workers[rank].state["barrier_node"][0])
        while address:
            node = np.frombuffer(ctypes.string_at(address, BarrierNode.dtype.itemsize), BarrierNode.dtype)[0]
            path.append((address, int(node["expected"])))
            address = int(node["parent"])
        return path


def trace(runner, layer_counts, depth):
    """Return the steps that decode the token at this depth. Times are medians of several passes."""
    tracer = _Tracer(runner, depth)
    passes = [tracer.run_pass(layer_counts, is_first=turn == 0) for turn in range(_PASSES)]
    for step, *again in zip(*passes, strict=True):
        step.own_ns = np.median([each.own_ns for each in (step, *again)], axis=0)
        step.fetch_ns = np.median([each.fetch_ns for each in (step, *again)])
        for rank, tasks in {id(tasks): (rank, tasks) for rank, tasks in step.tasks.items()}.values():
            samples = [each.tasks[rank] for each in (step, *again)]
            tasks.ns = np.median([sample.ns for sample in samples], axis=0).clip(1)
            tasks.first_ns = max(0, np.median([sample.first_ns for sample in samples]))
    return passes[0]


class _Tracer:
    def __init__(self, runner, depth):
        self._pool = pool = runner.pools[Pass.DECODE]
        self._constants = [constant for step in pool.steps for constant in step.constants]
        self._spans_caches = len({(thread.memory_node, thread.l3) for thread in pool.threads}) > 1
        self._logits = np.zeros(padded(runner.plan.logits.columns), np.float32)
        batch = Batch(Phase.DECODE, [Segment(_sequence_of(runner, depth), [0])])
        pool._job_writer.write(batch, self._logits.ctypes.data, timed=False)

        self._states = np.concatenate([worker.state for worker in pool._workers])
        for name in ("token_ids", "segments", "segment_count", "logits"):
            self._states[name] = pool._job[name]
        self._states["end_token"] = 1
        self._states["steal_reach"] = 0
        self._states["private"] = self._states["private"][0]  # so that one worker can do the repeated steps for all

    def run_pass(self, layer_counts, is_first):
        for constant in self._constants:  # a token's weights drive them out of every cache
            Kernel(flush)(constant.ctypes.data, constant.nbytes)
        steps = []
        for index, bound in enumerate(self._pool.steps):
            step = self._repeated_step(index) if bound.repeated else self._shared_step(index)
            step.waits = bound.waits
            step.reads_weights = bound.reads_weights
            if is_first and bound.waits:
                step.ahead_bytes = self._ahead_bytes(index)
            if bound.waits:
                step.fetch_ns = self._fetch_ns(index)
            step.count = layer_counts[bound.layer]
            steps.append(step)
        return steps

    def _fetch_ns(self, index):
        elapsed_ns = np.zeros(1, np.int64)
        Kernel(time_fetching)(self._states.ctypes.data, index, elapsed_ns.ctypes.data)
        return elapsed_ns.item()

    def _ahead_bytes(self, index):
        workers = self._states.copy()
        Kernel(wait_for_ever)(workers.ctypes.data, len(workers), index)
        return workers["ahead_bytes"]

    def _repeated_step(self, index):
        worker = self._states[:1].copy()
        worker["repeated"] = True
        self._forget_activations()
        own_ns = _time(worker, index).repeat(len(self._states))
        return TracedStep(self._pool.steps[index].name, own_ns, repeated=True)

    def _shared_step(self, index):
        # Each kind of group gets a cursor of its own, on which nothing is left to claim.
        workers = self._states.copy()
        cursors = np.full(len(_GROUPS), _ALL_CLAIMED)
        tables = {group: np.full(len(workers), cursors[place:].ctypes.data) for place, group in enumerate(_GROUPS)}
        for group, table in tables.items():
            workers[group]["cursors"] = table.ctypes.data
        self._forget_activations()
        step = TracedStep(self._pool.steps[index].name, _time(workers, index), own_bytes=workers["read_bytes"])
        for group, table in tables.items():
            if workers["cursor"][0] == table[0]:
                for ranks in grouped(range(len(workers)), self._states[group]["cursors"].item):
                    tasks = self._tasks(index, ranks[0], group, int(workers["task_count"][ranks[0]]))
                    tasks.ns -= step.own_ns[ranks].min()
                    step.tasks |= dict.fromkeys(ranks, tasks)
        return step

    def _tasks(self, index, rank, group, task_count):
        def run(count):
            workers = self._states[rank : rank + 1].repeat(count)
            cursors = np.zeros(count, np.int64)
            table = cursors.ctypes.data + cursors.itemsize * np.arange(count)
            workers[group]["rank"] = np.arange(count)
            workers[group]["size"] = task_count
            workers[group]["cursors"] = table.ctypes.data
            return _time(workers, index), workers["read_bytes"]

        self._forget_activations()
        tasks = Tasks(group, *run(task_count), readers=_readers(self._pool.steps[index]))
        if task_count:
            run(1)  # so that the next two runs find the same weights in the cache
            (warm_ns,), _ = run(1)
            self._forget_activations()
            (cold_ns,), _ = run(1)
            tasks.first_ns = cold_ns - warm_ns
            tasks.ns[0] = warm_ns
        return tasks

    def _forget_activations(self):
        """What a core under another L3 cache has written is about as far away as memory."""
        if self._spans_caches:
            Kernel(flush)(self._pool.shared.address, self._pool.shared.size_bytes)


def _time(workers, index):
    elapsed_ns = np.zeros(len(workers), np.int64)
    Kernel(time_calls)(workers.ctypes.data, len(workers), index, elapsed_ns.ctypes.data)
    return elapsed_ns.astype(float)


def _readers(step):
    if step.kernel.function is not attend_splits:
        return 1
    attention = step.arguments["attention"]
    return int(attention["heads"] // attention["kv_heads"] // attention["bundle"])


def _sequence_of(runner, depth):
    """It has blocks for the next token too. They are never written, and so take no memory."""
    sequence = runner.sequences.acquire()
    for end in [*range(CHUNK_POSITIONS, depth, CHUNK_POSITIONS), depth]:
        runner.sequences.prepare(sequence, end)
        sequence.tokens += [0] * (end - len(sequence.tokens))
    runner.sequences.prepare(sequence, depth + 1)
    return sequence
