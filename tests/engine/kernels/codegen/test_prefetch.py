import numpy as np
import pytest

from rigtune import Settings
from rigtune.engine.base.phase import Phase
from rigtune.engine.kernels.codegen import prefetch
from rigtune.engine.kernels.codegen.prefetch import Prefetch
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.batch import Batch, Segment
from rigtune.engine.runtime.runner import Runner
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


@pytest.mark.parametrize("asked_for", [{"prefetch": 704}, {"streams": 2}], ids=str)
def test_one_process_can_read_in_another_way_with_the_same_logits(asked_for, tmp_path):
    model = random_model("qwen3moe", ["Q8_0"], width=96, heads=3, kv_heads=1, experts=4, bias=True)  # three tiles
    file, tokens = open_model(model.write(tmp_path / "m.gguf")), some_tokens(9)
    logits, kernels = [], []
    for settings in (Settings(threads=1), Settings(threads=1, **asked_for)):
        with Runner(file, settings) as runner:
            sequence = runner.sequences.acquire()
            alone = runner.evaluate(sequence, tokens[:1])
            logits.append(np.vstack([alone, runner.run(Batch(Phase.DECODE, [Segment(sequence, tokens[1:], 8)]))]))
            gated = next(step for step in runner.pools["decode"].steps if step.name == "expert gate, up")
            kernels.append(gated.arguments["gate"][["multiply", "multiply_pair"]].tolist())
    np.testing.assert_array_equal(*logits)
    assert kernels[0] != kernels[1]
