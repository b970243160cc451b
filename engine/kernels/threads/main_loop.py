"""A worker's walk through the steps of a program, with no Python between them."""

from rigtune.engine.kernels.codegen.addresses import call_at, viewer
from rigtune.engine.kernels.codegen.prefetch import will_read, will_write
from rigtune.engine.kernels.codegen.records import INT_BYTES, Address
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.threads.barrier import arrive, notify_all, now_ns, wait_for
from rigtune.engine.kernels.threads.reading_ahead import fetch_constants
from rigtune.engine.kernels.threads.tasks import clear_next_cursor
from rigtune.engine.kernels.threads.worker import Job, Step, StepCounters, Worker

_worker_at = viewer(Worker)
_job_at = viewer(Job)
_step_at = viewer(Step)
_counters_at = viewer(StepCounters)
_STEP_BYTES = Step.dtype.itemsize
_COUNTERS_BYTES = StepCounters.dtype.itemsize
_STEPS_AHEAD = 7  # as far as the next barrier, even in a mixture


def post_job(worker_address: Address) -> None:
    """For the caller's thread: wake the other workers, and take part in the job."""
    worker = _worker_at(worker_address)
    notify_all(worker.job_posted)
    if _job_at(worker.job).token_count:
        _run_steps(worker_address)


def serve_jobs(worker_address: Address) -> None:
    """For every other thread: take part in each job, until told to stop."""
    worker = _worker_at(worker_address)
    jobs_seen = 0
    while True:
        wait_for(worker.job_posted, jobs_seen, worker.spin_ns)
        jobs_seen += 1
        if _job_at(worker.job).token_count == 0:
            return
        _run_steps(worker_address)


@compiled
def _pass_barrier(worker_address: Address, step: Step) -> None:
    worker = _worker_at(worker_address)
    clear_next_cursor(worker)
    is_last = arrive(worker.barrier_node, worker.all_arrived)
    fetch_constants(step)
    if not is_last:
        if step.read_ahead and worker.spin_ns:  # a thread that may not spin has others waiting for its CPU
            call_at(step.read_ahead, (worker_address, step.next_product))
        wait_for(worker.all_arrived, worker.barriers_passed, worker.spin_ns)
    worker.barriers_passed += 1


@compiled
def _run_steps(worker_address: Address) -> None:
    worker = _worker_at(worker_address)
    # The caller may write the next job as soon as the last barrier opens, so this one is read now.
    job = _job_at(worker.job)
    worker.token_ids = job.token_ids
    worker.segments = job.segments
    worker.segment_count = job.segment_count
    worker.logits = job.logits
    worker.end_token = job.token_count
    first_output = job.first_output
    timed = job.timed

    started_ns = now_ns()
    finished_ns = started_ns
    for index in range(worker.step_count):
        step = _step_at(worker.steps + index * _STEP_BYTES)
        counters = _counters_at(worker.counters + index * _COUNTERS_BYTES)
        worker.outputs_only = step.outputs_only
        worker.first_token = first_output if step.outputs_only else 0
        worker.repeated = step.repeated
        worker.read_bytes = 0
        if step.waits:
            will_read(step.constants, 2 * INT_BYTES * step.constant_count)
            will_read(worker.steps + index * _STEP_BYTES, _STEPS_AHEAD * _STEP_BYTES)
            will_write(worker.counters + index * _COUNTERS_BYTES, _STEPS_AHEAD * _COUNTERS_BYTES)
        if worker.first_token < worker.end_token:
            call_at(step.kernel, (worker_address, step.arguments))
        counters.read_bytes += worker.read_bytes
        if timed:
            finished_ns = now_ns()
            counters.busy_ns += finished_ns - started_ns
        if step.reads_weights:
            worker.ahead_bytes = 0
        if step.waits:
            _pass_barrier(worker_address, step)
        if timed:
            started_ns = now_ns()
            counters.waiting_ns += started_ns - finished_ns
