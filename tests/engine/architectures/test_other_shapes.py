"""Models unlike the reference ones: nothing may depend on their sizes."""

import numpy as np
import pytest

import rigtune
from support.forward import forward, worst_nmse
from support.ik_types import IK_TYPES
from support.models import random_model, some_tokens
from support.weights import GGUF_TYPES

SHAPES = {
    "no size is round": {"width": 70, "heads": 5, "kv_heads": 1, "hidden": 45, "vocabulary": 257, "bias": True},
    "values wider than keys": {"head": 24, "value_head": 80},
    "more heads to a KV head than one task takes": {"heads": 72, "kv_heads": 1, "head": 4},
    "tied output, one layer": {"architecture": "qwen3", "tied": True, "layers": 1, "head": 48},
    "mixtral": {"experts": 5, "hidden": 37},
    "one expert used": {"architecture": "qwen3moe", "experts": 40, "used": 1},
    "a router in three odd bands, and whole heads": {"width": 771, "head": 64, "experts": 40, "hidden": 8},
    "every expert used, and a shared one": {"architecture": "granitemoe", "experts": 3, "used": 3, "shared": 50},
}


def error_of(model, tmp_path, batch, count=40, threads=None):
    tokens = some_tokens(count)
    settings = rigtune.Settings(batch=batch, context=count, threads=threads)
    with rigtune.Engine(model.write(tmp_path / "m.gguf"), settings) as engine:
        return worst_nmse(engine.logits(tokens), forward(model, tokens))


@pytest.mark.parametrize("batch", [1, 13])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape, batch, tmp_path):
    assert error_of(random_model(**SHAPES[shape]), tmp_path, batch) <= 1e-5


@pytest.mark.parametrize(
    ("key", "value"),
    [("rope.dimension_count", 6), ("rope.scaling.factor", 4.0), ("attention.layer_norm_rms_epsilon", 0.5)],
)
def test_constants(key, value, tmp_path):
    model = random_model("qwen3")
    model.set(key, value)
    assert error_of(model, tmp_path, batch=13) <= 1e-5


def test_more_tokens_to_an_expert_than_one_group_holds(tmp_path):
    assert error_of(random_model(experts=2, used=2), tmp_path, batch=512, count=300) <= 1e-5


@pytest.mark.parametrize("batch", [1, 500])
def test_a_context_long_enough_that_splits_hold_several_chunks(batch, tmp_path):
    model = random_model(layers=1, heads=2, kv_heads=1, width=32)
    assert error_of(model, tmp_path, batch, count=4400, threads=1) <= 1e-5


@pytest.mark.parametrize("batch", [1, 13])
@pytest.mark.parametrize("first", range(3))
def test_weight_types_mixed_in_one_model(first, batch, tmp_path):
    types = np.roll(GGUF_TYPES, 8 * first).tolist()
    model = random_model("qwen3moe", types, width=256, hidden=256, experts=2, used=2)
    assert error_of(model, tmp_path, batch) <= 1e-3  # activations have 8 bits


@pytest.mark.parametrize("batch", [1, 13])
@pytest.mark.parametrize("types", [["IQ4_KS"], pytest.param(list(IK_TYPES), marks=pytest.mark.exhaustive)])
def test_iks_types_in_the_embedding_and_in_experts(types, batch, tmp_path):
    model = random_model("qwen3moe", types, width=512, hidden=256, experts=2, used=2)
    assert error_of(model, tmp_path, batch) <= 1e-3


def test_rows_of_merged_experts_keep_their_own_scales(tmp_path):
    model = random_model("qwen3moe", ["IQ4_KS"], width=512, hidden=256, experts=3, layers=1)
    tokens = some_tokens(20)
    with rigtune.Engine(model.write(tmp_path / "apart.gguf"), rigtune.Settings(threads=1)) as engine:
        expected = engine.logits(tokens)
    parts = [model.tensors.pop(f"blk.0.ffn_{name}_exps.weight")[1] for name in ("gate", "up")]
    model.tensors["blk.0.ffn_gate_up_exps.weight"] = ("IQ4_KS", np.concatenate(parts, axis=1))
    with rigtune.Engine(model.write(tmp_path / "merged.gguf"), rigtune.Settings(threads=1)) as engine:
        np.testing.assert_array_equal(engine.logits(tokens), expected)


def test_quantised_columns_that_are_no_multiple_of_256(tmp_path):
    assert error_of(random_model(types=["Q5_0", "Q8_0"], width=96, hidden=160), tmp_path, batch=13) <= 1e-3
