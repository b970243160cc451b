"""A missing barrier shows in the logits only now and then, so this reads the programs themselves."""

from dataclasses import replace

import pytest

from rigtune import Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.kernels.steps.buffers import SHARED, BufferView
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
