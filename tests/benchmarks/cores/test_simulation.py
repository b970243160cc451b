"""Cases that can be worked out by hand, and the tracing of a real program."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cores import headers
from benchmarks.cores.hollow import distinct_layers, hollow_runner
from benchmarks.cores.machines import MACHINES, Machine
from benchmarks.cores.simulation import Loss, fair_shares, simulate
from benchmarks.cores.tracing import Tasks, Team, TracedStep, trace
from rigtune import Settings
from rigtune.engine.kernels.codegen.target import X86
from rigtune.engine.kernels.threads.reading_ahead import MOST_AHEAD_BYTES
from rigtune.engine.machine.arrangement import PinnedThread
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.runner import Runner
from support.models import random_model, some_tokens

# Two threads fill the memory, and barriers cost nothing.
MACHINE = Machine(
    socket_gbps=20,
    link_gbps=5,
    l3_gbps=1000,
    core_gbps=10,
    l3_threads=8,
    within_l3_ns=0,
    within_socket_ns=0,
    across_sockets_ns=0,
    wake_ns=0,
)


class Four:
    """Four threads that take every fourth task, and meet at one node of a barrier."""

    def __init__(self, sockets=1, interleaved=False):
        nodes = [rank * sockets // 4 for rank in range(4)]
        self.threads = [PinnedThread(rank, node, node, node, 0) for rank, node in enumerate(nodes)]
        self.socket_of_node = {node: node for node in nodes}
        self.interleaved = interleaved

    def begin_step(self):
        pass

    def claims(self, rank, tasks):
        return [(task, 0) for task in [*range(rank, len(tasks.ns), 4), -1]]

    def barrier_path(self, rank):
        return [("root", 4)]


def product(task_count, task_bytes=1000, task_ns=1, readers=1, **fields):
    tasks = Tasks("pool", np.full(task_count, task_ns), np.full(task_count, task_bytes), readers)
    return TracedStep("product", np.zeros(4), dict.fromkeys(range(4), tasks), reads_weights=True, **fields)


def test_those_who_want_little_leave_more_for_the_others():
    assert fair_shares(np.array([[9, 1, 5], [1, 2, 3]]), 9).tolist() == [[4, 1, 4], [1, 2, 3]]


@pytest.mark.parametrize(("tasks", "ns"), [(4, 200), (2, 100), (1, 100), (6, 300), (5, 300)])
def test_tasks_go_as_fast_as_their_cores_and_their_node_allow(tasks, ns):
    outcome = simulate([product(tasks)], Four(), MACHINE)
    assert outcome.ns == pytest.approx(ns)
    assert outcome.limit_ns == tasks * 50


def test_one_task_among_four_threads_loses_mostly_to_imbalance():
    outcome = simulate([product(1)], Four(), MACHINE)
    assert outcome.losses == pytest.approx([3 / 8, 0, 0, 1 / 8])


def test_slow_arithmetic_leaves_memory_idle():
    outcome = simulate([product(4, task_ns=250)], Four(), replace(MACHINE, slowdown=2))
    assert outcome.efficiency == pytest.approx(0.4)
    assert outcome.losses[Loss.WORK] == pytest.approx(0.6)


def test_a_repeated_step_is_serial_as_often_as_it_occurs():
    norm = TracedStep("norm", np.full(4, 25), repeated=True, waits=False, count=2)
    outcome = simulate([norm, product(4)], Four(), MACHINE)
    assert outcome.ns == pytest.approx(250)
    assert outcome.losses == pytest.approx([0, 0.2, 0, 0])


def test_threads_take_a_barriers_line_in_turn_and_then_wake_in_turn():
    outcome = simulate([product(4)], Four(), replace(MACHINE, within_l3_ns=10, wake_ns=2))
    assert outcome.ns == pytest.approx(200 + 4 * 10 + 10 + 10 + 3 * 2)
    assert outcome.lost_ns["product"] == pytest.approx([0, 0, 66, 0])


def test_interleaved_memory_is_read_at_twice_the_links_rate():
    assert simulate([product(4)], Four(sockets=2), MACHINE).ns == pytest.approx(100)
    assert simulate([product(4)], Four(sockets=2, interleaved=True), MACHINE).ns == pytest.approx(200)


def test_bytes_that_tasks_share_count_once_and_are_fetched_once_for_each_l3_cache():
    outcome = simulate([product(4, readers=4)], Four(sockets=2), MACHINE)
    assert outcome.ns == pytest.approx(100)
    assert outcome.limit_ns == 25


@pytest.mark.parametrize(("ahead_bytes", "ns"), [(0, 1200), (400, 1160), (1000, 1100)])
def test_reading_ahead_counts_only_for_those_who_waited_and_only_as_far_as_they_go(ahead_bytes, ns):
    straggling = TracedStep("attention", np.array([1000, 0, 0, 0]), ahead_bytes=np.full(4, ahead_bytes))
    assert simulate([straggling, product(4, task_ns=0)], Four(), MACHINE).ns == pytest.approx(ns)


def test_a_thief_gains_nothing_from_what_it_or_the_owner_has_read_ahead():
    team = Four()
    team.claims = lambda rank, tasks: [(0, 1), (-1, 1)] if rank == 1 else [(-1, 0)]
    straggling = TracedStep("attention", np.array([1000, 0, 0, 0]), ahead_bytes=np.full(4, 1000))
    assert simulate([straggling, product(1, task_ns=0)], team, MACHINE).ns == pytest.approx(1100)


@pytest.mark.parametrize(
    ("build", "billions"), [(headers.qwen3_235b, 235), (headers.gpt_oss_120b, 117), (headers.deepseek_v3, 671)]
)
def test_headers_have_the_published_number_of_parameters(build, billions):
    assert round(sum(math.prod(tensor.shape) for tensor in build().tensors.values()) / 1e9) == billions


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = random_model("granitemoe", width=512, hidden=96, experts=3, used=2, shared=64, layers=3, heads=8)
    return model.write(tmp_path_factory.mktemp("m") / "m.gguf")


@pytest.mark.skipif(not X86, reason="tracing flushes the caches with an x86 instruction")
@pytest.mark.parametrize("placement", ["mirror", "row-split"])
def test_a_trace_holds_the_bytes_that_the_engine_reads_and_reads_ahead(path, placement):
    with Runner(open_model(path), Settings(threads=1, context=301)) as runner:
        sequence = runner.sequences.acquire()
        runner.evaluate(sequence, some_tokens(300))
        runner.evaluate(sequence, [1])
        read_bytes = runner.pools[Pass.DECODE].counters[0]["read_bytes"].sum()

    header = headers.header_of(path)
    plan, layer_counts = distinct_layers(header)
    assert layer_counts == {None: 1, 0: 1, 1: 2}
    machine = MACHINES["zen3"]
    with hollow_runner(header, plan, machine.topology(6, 2), 6, placement, 300) as hollow:
        steps = trace(hollow, layer_counts, 300)
        team = Team(hollow)
        assert 0 < simulate(steps, team, machine).efficiency < 1
        assert sum(step.count * step.distinct_bytes for step in steps) == read_bytes
        for index, step in enumerate(steps):
            later = next((later for later in steps[index + 1 :] if later.reads_weights), None)
            if step.waits and (later is None or later.name == "expert gate, up"):
                assert not step.ahead_bytes.any()
            elif step.waits:
                own_bytes = [min(MOST_AHEAD_BYTES, bytes_of_own_run(team, rank, later)) for rank in range(6)]
                assert step.ahead_bytes.tolist() == own_bytes


def bytes_of_own_run(team, rank, step):
    team.begin_step()
    tasks = step.tasks[rank]
    return sum(tasks.bytes[task] for task, neighbours in team.claims(rank, tasks) if task >= 0 and not neighbours)
