import numpy as np
import pytest

import rigtune
from rigtune.engine.architectures import build_plan
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from support.forward import worst_nmse
from support.machines import made_up_machine
from support.models import DATA, REFERENCES, reference
from support.variants import RECORDED_POSITIONS, VARIANTS, merge, variant


def logits_of(model, tokens, tmp_path, **settings):
    with rigtune.Engine(model.write(tmp_path / "m.gguf"), rigtune.Settings(context=len(tokens), **settings)) as engine:
        return engine.logits(tokens)


@pytest.mark.parametrize("batch", [1, 50])
@pytest.mark.parametrize("name", VARIANTS)
def test_logits_match_llama_cpp(name, batch, tmp_path):
    threads = 1 if batch == 1 else None  # thousands of tiny steps would mostly wait for a core that other tests use
    expected = np.load(DATA / "reference" / f"{name}.npy").astype(np.float32)
    assert (
        worst_nmse(logits_of(*variant(name), tmp_path, batch=batch, threads=threads)[-RECORDED_POSITIONS:], expected)
        <= 1e-4
    )


@pytest.mark.parametrize("name", ["qwen2", "gpt-oss", "qwen35moe", "minimax-m2"])
def test_fused_matrices_give_the_same_logits(name, tmp_path):
    model, tokens, expected = reference(name)
    merge(model, "attn_qkv", "attn_q", "attn_k", "attn_v")
    merge(model, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    assert worst_nmse(logits_of(model, tokens, tmp_path), expected) <= 1e-4


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("name", ["qwen4exp", "gemma4", "deepseek2", "gpt-oss"])
def test_threads_and_placement_change_no_bit(pretend, name, batch, tmp_path):
    model, tokens, _ = reference(name)
    alone = logits_of(model, tokens, tmp_path, batch=batch, threads=1)
    settings = rigtune.Settings(context=len(tokens), batch=batch, threads=5, placement="row-split")
    with Runner(open_model(tmp_path / "m.gguf"), settings, topology=made_up_machine(cpu_quota=1.0)) as runner:
        assert len(runner.weights.regions) == 2
        np.testing.assert_array_equal(runner.evaluate(runner.sequences.acquire(), tokens, len(tokens)), alone)


@pytest.mark.parametrize("name", ["qwen4exp", "gemma4", "deepseek2", "gpt-oss"])
def test_quantised_matrices_work_in_every_block(name, tmp_path):
    model, tokens, _ = reference(name)
    model.set("expert_used_count", model.setting("expert_count"))  # so that no choice can flip
    model.set("expert_group_count", 1)
    model.quantise("Q8_0")
    quantised = logits_of(model, tokens[:16], tmp_path)
    model.tensors = {name: ("F32", model.floats(name).astype(np.float32)) for name in model.tensors}
    assert 0 < worst_nmse(quantised, logits_of(model, tokens[:16], tmp_path)) <= 1e-2


def test_an_untruncated_yarn_ramp_runs_between_its_exact_ends(tmp_path):
    model = reference("gpt-oss")[0]
    for name, value in {"rope.freq_base": 150_000.0, "rope.scaling.original_context_length": 4096}.items():
        model.set(name, value)
    plain = 150_000.0 ** -(np.arange(16) / 16)
    ramp = np.interp(-np.log(4096 * plain / (2 * np.pi)), [-np.log(32), 0], [0, 1])  # by the turns in that context
    rope = build_plan(open_model(model.write(tmp_path / "m.gguf"))).attentions[0].rope
    np.testing.assert_allclose(rope.radians_per_position, plain * (1 - ramp + ramp / 32))


@pytest.mark.parametrize("name", REFERENCES)
def test_no_size_in_the_metadata_can_crash_the_planner(name, tmp_path):
    model = open_model(reference(name)[0].write(tmp_path / "m.gguf"))
    refused = 0
    for key, value in model.metadata.copy().items():
        for wrong in (0, 1, 3, 2**31) if type(value) is int else ():
            model.metadata[key] = wrong
            try:
                build_plan(model)
            except rigtune.InputError:
                refused += 1
        model.metadata[key] = value
    assert refused > 10
