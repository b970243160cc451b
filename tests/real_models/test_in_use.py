import numpy as np
import pytest

import rigtune
from support.commands import peak_memory_bytes, result_of
from support.models import some_tokens

pytestmark = pytest.mark.real_models


@pytest.mark.parametrize("name", ["granite-Q4_K_M", "smollm2-Q8_0"])
def test_a_question_is_answered_and_the_turn_ends(models, name):
    result = result_of("run", models / f"{name}.gguf", "--prompt", "What is the capital of France?", "--temperature", 0)
    assert "Paris" in result["text"] and result["finish_reason"] == "stop"


def test_logits_are_bit_identical_across_thread_counts(models):
    def logits(**settings):
        with rigtune.Engine(models / "granite-Q4_K_M.gguf", rigtune.Settings(**settings)) as engine:
            return engine.logits(some_tokens(140, 40_000))

    for batch in (1, 64):
        np.testing.assert_array_equal(logits(threads=1, batch=batch), logits(threads=2, batch=batch))


def test_peak_memory(models):
    path = models / "granite-Q4_K_M.gguf"
    sizes = result_of("inspect", path)
    result_of("bench", path, "-p", 2, "-n", 1)
    peak_bytes = peak_memory_bytes("bench", path, "-r", 1, "-d", 3584)
    weight_bytes = min(1.2 * sizes["tensor_bytes"], 1.1 * sizes["memory_bytes"])
    limit_bytes = weight_bytes + 4096 * sizes["kv_bytes_per_token"] + 400e6
    print(f"{peak_bytes / 1e6:.0f} MB of {limit_bytes / 1e6:.0f} MB")
    assert sizes["memory_bytes"] < peak_bytes <= limit_bytes
