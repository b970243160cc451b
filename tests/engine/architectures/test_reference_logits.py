import pytest

import rigtune
from support.forward import forward, worst_nmse
from support.models import REFERENCES, reference


@pytest.mark.parametrize("batch", [1, 7, 512])
@pytest.mark.parametrize("name", REFERENCES)
def test_logits_match_llama_cpp(name, batch, tmp_path):
    model, tokens, expected = reference(name)
    with rigtune.Engine(model.write(tmp_path / "model.gguf"), rigtune.Settings(batch=batch)) as engine:
        assert worst_nmse(engine.logits(tokens), expected) <= 1e-4


@pytest.mark.parametrize("name", ["granitemoe", "llama", "llama3", "qwen2", "qwen3", "qwen3moe"])
def test_the_plain_forward_pass_is_a_sound_oracle(name):
    model, tokens, expected = reference(name)
    assert worst_nmse(forward(model, tokens), expected) <= 1e-6
