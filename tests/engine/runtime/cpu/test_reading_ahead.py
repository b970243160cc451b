"""What workers load while they wait at barriers. The kernel's page tables say which weights were touched."""

import ctypes

import numpy as np
import pytest

from rigtune import Settings
from rigtune.engine.machine.memory.pages import PAGE_BYTES
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.cpu.binding.buffers import padded
from rigtune.engine.runtime.runner import Runner
from support.machines import made_up_machine
from support.models import random_model, some_tokens

MACHINE = made_up_machine(sockets=2, cores_per_l3=4)  # it has a CPU for every thread, so they spin and read ahead


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    shape = {"width": 512, "head": 32, "hidden": 96, "experts": 40, "used": 2, "shared": 96, "layers": 2}
    return open_model(random_model("granitemoe", ["Q8_0"], **shape).write(tmp_path_factory.mktemp("m") / "m.gguf"))


def decoded_logits(model, **settings):
    with Runner(model, Settings(context=16, **settings), topology=MACHINE) as runner:
        sequence = runner.sequences.acquire()
        return np.vstack([runner.evaluate(sequence, tokens) for tokens in ([1], [2], some_tokens(5), [3])])


@pytest.mark.parametrize("placement", ["mirror", "row-split"])
def test_logits_are_bit_identical(pretend, model, placement):
    spinning = decoded_logits(model, threads=5, placement=placement)
    np.testing.assert_array_equal(spinning, decoded_logits(model, threads=1))


def pages_touched(runner, rank, function, arguments, barrier_is_open=False):
    """Empty the weights' memory, and call the function as a copy of one worker that steals no tasks."""
    pool = runner.pools[Pass.DECODE]
    barrier_count = np.array([barrier_is_open], np.int64)
    logits = np.zeros(padded(runner.plan.logits.columns), np.float32)
    worker = pool._workers[rank].state.copy()
    worker["logits"] = logits.ctypes.data
    worker["all_arrived"] = barrier_count.ctypes.data
    worker["barriers_passed"] = 0
    worker["steal_reach"] = 0
    pool._workers[rank].cursors.fill(0)

    region = runner.weights.regions[pool.threads[rank].home]
    region.give_back(0, region.size_bytes)
    function(worker.ctypes.data, arguments.ctypes.data)
    resident = np.zeros(region.size_bytes // PAGE_BYTES, np.uint8)
    addresses = map(ctypes.c_void_p, (region.address, region.size_bytes, resident.ctypes.data))
    assert ctypes.CDLL(None).mincore(*addresses) == 0
    return np.flatnonzero(resident & 1).tolist()


@pytest.mark.parametrize(("placement", "streams"), [("mirror", 1), ("row-split", 2)])
def test_a_worker_loads_the_weights_of_its_own_tasks_until_the_barrier_opens(pretend, model, placement, streams):
    settings = Settings(context=16, threads=5, placement=placement, streams=streams, huge_pages=False)
    with Runner(model, settings, topology=MACHINE) as runner:
        runner.evaluate(runner.sequences.acquire(), [1])
        pool = runner.pools[Pass.DECODE]
        fetched = set()
        for rank, thread in enumerate(pool.threads):
            for step in pool._programs[thread.home, thread.memory_node].steps:
                if step.read_ahead:
                    needed = pages_touched(runner, rank, step.kernel, step.arguments)
                    assert pages_touched(runner, rank, step.read_ahead, step.arguments) == needed
                    assert not pages_touched(runner, rank, step.read_ahead, step.arguments, barrier_is_open=True)
                    fetched |= {step.name} if needed else set()
        assert {step.name for step in pool.steps if step.reads_weights} - fetched == {"expert gate, up"}
