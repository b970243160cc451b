import numpy as np
import pytest

from rigtune import InputError
from rigtune.engine.architectures import build_plan
from rigtune.engine.model.file import open_model
from support.models import random_model

ONES = ("F32", np.ones(8, np.float32))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: setattr(m, "architecture", "mamba"), "architecture 'mamba'"),
        (lambda m: m.tensors.update({"output.weight": ("I8", np.zeros((300, 64), np.int8))}), "I8 weights"),
        (lambda m: m.tensors.pop("blk.1.attn_k.weight"), "no tensor blk.1.attn_k.weight"),
        (lambda m: m.tensors.update({"output_norm.weight": ONES}), r"shape \[8\] where \[64\]"),
        (lambda m: m.tensors.update({"blk.0.attn_sinks.weight": ONES}), "tensor 'blk.0.attn_sinks.weight'"),
        (lambda m: m.metadata.pop("llama.block_count"), "llama.block_count is missing"),
        (lambda m: m.set("block_count", 2**30), "no tensor blk.2"),
        (lambda m: m.set("embedding_length", "64"), "has the wrong type"),
        (lambda m: m.set("attention.head_count", 0), "head_count is 0"),
        (lambda m: m.set("attention.head_count_kv", 3), "4 heads cannot share 3"),
        (lambda m: m.set("expert_used_count", 9), "uses 9 of 4 experts"),
        (lambda m: m.set("rope.dimension_count", 18), "cannot rotate 18"),
        (lambda m: m.set("rope.freq_base", float("nan")), "freq_base is nan"),
        (lambda m: m.set("attention.clamp_kqv", 8.0), "option 'llama.attention.clamp_kqv'"),
        (lambda m: m.set("attention.causal", False), "not causal"),
        (lambda m: m.set("expert_gating_func", 4), "expert_gating_func = 4"),
        (lambda m: m.set("expert_group_count", 3), "2 experts from 1 of 3 groups"),
        (lambda m: m.set("rope.scaling.type", "longrope"), "'longrope' RoPE"),
    ],
)
def test_a_model_that_would_give_wrong_answers_is_refused(damage, cause, tmp_path):
    model = random_model(experts=4)
    damage(model)
    with pytest.raises(InputError, match=cause):
        build_plan(open_model(model.write(tmp_path / "m.gguf")))
