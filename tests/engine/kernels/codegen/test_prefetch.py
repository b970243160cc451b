import numpy as np
import pytest

from rigtune import Settings
from rigtune.engine.kernels.codegen import prefetch
from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner, kernels_for
from support.models import random_model, some_tokens


@pytest.fixture
def asked(monkeypatch):
    """The address and the cache level of each prefetch that would be compiled."""
    calls = []
    monkeypatch.setattr(prefetch, "constant", lambda near, kind, number: number)
    monkeypatch.setattr(prefetch, "call", lambda name, _, at, write, locality, data: calls.append((at, 4 - locality)))
    return calls


@pytest.mark.parametrize("paced", [False, True])
@pytest.mark.parametrize("size_bytes", [32, 224, 576, 1024])
def test_each_line_is_asked_for_once_and_in_order(asked, paced, size_bytes):
    asked_so_far = set()
    for turn in range(8):
        Prefetch(1536, paced=paced).ahead_of(0, size_bytes, turn, 8)
        asked_so_far.add(len(asked))

    assert asked == [(address, 1) for address in range(1536, 1536 + size_bytes, 64)]
    assert len(asked_so_far - {0}) == (min(8, len(asked)) if paced else 1)


def test_a_line_may_come_by_way_of_l2(asked):
    Prefetch(l1_ahead_bytes=512, l2_ahead_bytes=2048).ahead_of(0, 64)
    assert asked == [(2048, 2), (512, 1)]


def test_one_process_can_run_another_prefetch_with_the_same_logits(tmp_path):
    model = open_model(random_model(types=["F16"]).write(tmp_path / "m.gguf"))
    logits, addresses = [], []
    for style in (TARGET.prefetch, Prefetch(192, 704, paced=True)):
        with Runner(model, Settings(), prefetch=style) as runner:
            logits.append(runner.evaluate(runner.sequences.acquire(), some_tokens(9), outputs=9))
            (product,) = {kernel for kernel in kernels_for(runner.plan, style) if kernel.prefetch}
            attention = next(step for step in runner.pools["prompt"].steps if step.name == "attention")
            assert attention.arguments["attention"]["cache"]["multiply"] == product.address
            addresses.append(product.address)
    np.testing.assert_array_equal(*logits)
    assert addresses[0] != addresses[1]
