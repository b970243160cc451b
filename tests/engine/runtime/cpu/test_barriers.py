"""A missing barrier shows in the logits only now and then, so this reads the programs themselves."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from rigtune import Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.kernels.steps.buffers import SHARED, BufferView
from rigtune.engine.kernels.threads.worker import Step
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from support.models import random_model
from support.variants import ALL_MODELS, model_file


def steps_of(path):
    with Runner(open_model(path), Settings(context=16, threads=1)) as runner:
        return {phase: pool.steps for phase, pool in runner.pools.items()}


def shared_buffers(step):
    """The offset of each that its arguments name, by field."""
    views = {name: step.arguments[name] for name in step.arguments.dtype.names}
    views = {name: view for name, view in views.items() if view.dtype == BufferView.dtype}
    return {name: int(view["offset_bytes"]) for name, view in views.items() if view["memory"] == SHARED}


@pytest.mark.parametrize("name", ALL_MODELS)
def test_no_step_overwrites_what_a_slower_worker_may_still_read(name):
    for steps in steps_of(model_file(name)).values():
        in_use = set()
        for step in steps:
            buffers = shared_buffers(step)
            assert buffers.get("out") not in in_use, step.name
            assert step.waits or "out" not in buffers, step.name
            in_use = set() if step.waits else in_use | set(buffers.values())


def test_a_product_that_adds_to_what_a_repeated_norm_reads_waits_for_that_norm(monkeypatch, tmp_path):
    """No architecture has this order yet."""
    path = random_model().write(tmp_path / "m.gguf")
    plan = build_plan(open_model(path))
    embed, norm, inputs, attention, output, *rest = plan.operations
    operations = (embed, norm, replace(output, source=norm.out), norm, inputs, attention, *rest)
    monkeypatch.setattr("rigtune.engine.runtime.runner.build_plan", lambda model: replace(plan, operations=operations))
    norms = [step for step in steps_of(path)["decode"] if step.name == "norm"]
    assert [(step.repeated, step.waits) for step in norms[:2]] == [(True, True), (True, False)]


@pytest.mark.parametrize(("experts", "barriers"), [(0, 6), (4, 8)])
def test_a_decoded_layer_has_as_few_barriers_as_the_manual_says(experts, barriers, tmp_path):
    def count(layers):
        path = random_model(experts=experts, layers=layers).write(tmp_path / f"{layers}.gguf")
        return sum(step.waits for step in steps_of(path)["decode"])

    assert count(2) - count(1) == barriers


def test_a_barrier_fetches_the_constants_of_the_steps_up_to_the_next():
    with Runner(open_model(model_file("qwen3moe")), Settings(context=16, threads=1)) as runner:
        pool = runner.pools["decode"]
        table = ctypes.string_at(int(pool._workers[0].state["steps"][0]), len(pool.steps) * Step.dtype.itemsize)
        index = [step.name for step in pool.steps].index("attention output")
        record = np.frombuffer(table, Step.dtype)[index]
        spans = np.frombuffer(ctypes.string_at(int(record["constants"]), 16 * int(record["constant_count"])), np.int64)
        norm, router, routing = pool.steps[index + 1 : index + 4]

    def is_fetched(address):
        return any(start <= address < start + size_bytes for start, size_bytes in spans.reshape(-1, 2))

    last_weight = norm.arguments["weights"] + 4 * (norm.arguments["source"]["columns"] - 1)
    assert all(map(is_fetched, (norm.arguments.ctypes.data, last_weight, router.arguments["parts"])))
    assert not is_fetched(routing.arguments.ctypes.data + routing.arguments.nbytes // 2)
