"""A worker thread's state, its walk through the steps of a program, and its share of each step's work."""

from rigtune.engine.kernels.codegen.addresses import Record, atomic_add, atomic_load, call_at, ints_at, record, viewer
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.threads.barrier import barrier, now_ns, open_gate, wait_at_gate

# One batch. Logits are wanted from token `first_output` on, and go to `results`. No tokens means stop.
JOB = record("tokens token_count position first_output results timed")
# A repeated step is done whole by every worker, into its own memory, and so seldom needs a barrier after it.
STEP = record("kernel arguments repeated waits outputs_only")
TALLY = record("busy_ns waiting_ns read_bytes")
# Workers that share tasks. `cursors` lists the address of each member's pair of task counters.
CREW = record("rank size cursors")
WORKER = record(
    "job job_gate gathering gate spin_ns steps step_count tallies shared private steal_reach "
    "first_token end_token position tokens results repeated read_bytes "  # of the step in hand
    "parity task_count victims_tried cursor first_task end_task",  # of the claims on it
    team=CREW,
    home_crew=CREW,  # the workers of this one's node
    matrix_crew=CREW,  # the workers that hold the same rows of the weights
)
CURSOR_BYTES = 128  # apart from its twin by two lines, which CPUs fetch in pairs

worker_at, _job_at, _step_at, _tally_at = viewer(WORKER), viewer(JOB), viewer(STEP), viewer(TALLY)
_STEP_BYTES, _TALLY_BYTES = STEP.itemsize, TALLY.itemsize


def lead(address: int) -> None:
    """Start the job, and take part in it."""
    open_gate(worker_at(address).job_gate)
    if _job_at(worker_at(address).job).token_count:
        _walk(address)


def follow(address: int) -> None:
    """Take part in every job, until told to stop."""
    worker = worker_at(address)
    jobs_seen = 0
    while True:
        wait_at_gate(worker.job_gate, jobs_seen, worker.spin_ns)
        jobs_seen += 1
        if _job_at(worker.job).token_count == 0:
            return
        _walk(address)


@compiled
def _walk(address: int) -> None:
    worker = worker_at(address)
    job = _job_at(worker.job)
    worker.tokens, worker.end_token, worker.position = job.tokens, job.token_count, job.position
    worker.results, first_output, timed = job.results, job.first_output, job.timed
    started_ns = finished_ns = now_ns()
    for index in range(worker.step_count):
        step = _step_at(worker.steps + index * _STEP_BYTES)
        tally = _tally_at(worker.tallies + index * _TALLY_BYTES)
        worker.first_token = first_output if step.outputs_only else 0
        worker.repeated, worker.read_bytes = step.repeated, 0
        if worker.first_token < worker.end_token:
            call_at(step.kernel, (address, step.arguments))
        tally.read_bytes += worker.read_bytes
        if timed:
            finished_ns = now_ns()
            tally.busy_ns += finished_ns - started_ns
        if step.waits:
            # Steps use the two cursors in turn, so the one being cleared has no reader until the barrier opens.
            worker.parity ^= 1
            ints_at(_cursor(worker, worker.team, worker.team.rank))[0] = 0
            barrier(worker.gathering, worker.gate, worker.spin_ns)
        if timed:
            started_ns = now_ns()
            tally.waiting_ns += started_ns - finished_ns


@compiled
def my_share(worker: Record, first: int, end: int) -> tuple[int, int]:
    """Return this worker's part of a range of equal, small pieces of work."""
    if worker.repeated:
        return first, end
    count, rank, size = end - first, worker.team.rank, worker.team.size
    return first + count * rank // size, first + count * (rank + 1) // size


@compiled
def _cursor(worker: Record, crew: Record, rank: int) -> int:
    return ints_at(crew.cursors)[rank] + worker.parity * CURSOR_BYTES


@compiled
def _turn_to(worker: Record, crew: Record, rank: int) -> None:
    worker.cursor = _cursor(worker, crew, rank)
    worker.first_task = worker.task_count * rank // crew.size
    worker.end_task = worker.task_count * (rank + 1) // crew.size


@compiled
def first_task(worker: Record, crew: Record, task_count: int) -> int:
    """Divide a step's tasks among a crew and claim one, or return -1. A step may do this once."""
    worker.task_count, worker.victims_tried = task_count, 0
    _turn_to(worker, crew, crew.rank)
    return next_task(worker, crew)


@compiled
def next_task(worker: Record, crew: Record) -> int:
    """Claim the next task of this worker's own run, and after that of its neighbours' runs, or return -1."""
    while True:
        if worker.first_task + atomic_load(worker.cursor) < worker.end_task:
            task = worker.first_task + atomic_add(worker.cursor, 1)
            if task < worker.end_task:
                return task
        worker.victims_tried += 1
        if worker.victims_tried >= crew.size or worker.victims_tried > worker.steal_reach:
            return -1
        _turn_to(worker, crew, (crew.rank + worker.victims_tried) % crew.size)
