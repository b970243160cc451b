"""The expert cache and the NVML readings, on real hardware."""

import pytest

from rigtune.engine.expert_cache.study import measure_pcie
from support.caching import logits_of, open_runner, typical_error
from support.commands import events_of
from support.models import random_model, reference
from support.weights import TYPES

pytestmark = pytest.mark.gpu


def error_with_cache(path, **settings):
    with open_runner(path, **settings) as cached, open_runner(path) as plain:
        error = typical_error(logits_of(cached), logits_of(plain))
        assert cached.expert_cache.executors and cached.expert_cache.policy.hits.any()
    return error


@pytest.mark.parametrize("type_name", TYPES)
def test_every_weight_type(type_name, tmp_path):
    model = random_model("qwen3moe", [type_name], width=512, hidden=256, experts=4, used=4)
    assert error_with_cache(model.write(tmp_path / "m.gguf"), expert_cache="100%") < 1e-3


@pytest.mark.parametrize("size", ["4%", "25%", "100%"])
@pytest.mark.parametrize("name", ["gpt-oss", "gemma4", "qwen4exp"])
def test_every_size_and_kind_of_mixture(name, size, tmp_path):
    assert error_with_cache(reference(name)[0].write(tmp_path / "m.gguf"), expert_cache=size) < 1e-6


def test_the_link_and_the_card_are_read():
    sample = next(event for event in events_of("monitor", "--seconds", 2) if event.get("gpus"))
    assert sample["gpus"][0]["memory_total_bytes"] > 2**30 and measure_pcie() > 1e8
