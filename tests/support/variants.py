"""Forms of the reference models that real files take and the references do not show."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from support.models import REFERENCES, reference, some_tokens


def _draw(model, name, *shape, low=None):
    random, reach = np.random.default_rng(len(model.tensors)), (3 / shape[-1]) ** 0.5
    values = random.uniform(-reach, reach, shape) if low is None else random.uniform(low, 2 - low, shape)
    model.tensors[f"{name}.weight"] = ("F32", values.astype(np.float32))


def _drop(model, *parts):
    model.tensors = {name: t for name, t in model.tensors.items() if not any(part in name for part in parts)}


def _unset(model, *parts):
    model.metadata = {key: value for key, value in model.metadata.items() if not any(part in key for part in parts)}


def small_gemma():
    """Dense, with per-layer embeddings and shared KV caches, and long enough for its window's chunks to be reused."""
    model = reference("gemma4")[0]
    _drop(model, "_exps", "gate_inp", "norm_1", "norm_2")
    _unset(model, "expert")
    for name in [name for name in model.tensors if name.startswith("blk.")]:  # layers 4 and 5 come again as 6 and 7
        if name[4] in "45":
            model.tensors[f"blk.{int(name[4]) + 2}{name[5:]}"] = model.tensors[name]
    for name in ("attention.head_count_kv", "attention.sliding_window_pattern"):
        model.set(name, model.setting(name) + model.setting(name)[4:])
    sizes = {"block_count": 8, "attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32}
    for name, value in (sizes | {"attention.sliding_window": 150, "context_length": 8192}).items():
        model.set(name, value)
    _draw(model, "per_layer_token_embd", 256, 8 * 32)
    _draw(model, "per_layer_model_proj", 8 * 32, 128)
    _draw(model, "per_layer_proj_norm", 32, low=0.6)
    for layer in range(8):
        _draw(model, f"blk.{layer}.inp_gate", 32, 128)
        _draw(model, f"blk.{layer}.proj", 128, 32)
        _draw(model, f"blk.{layer}.post_norm", 128, low=0.6)
    return model, 4300


def deepseek_v2_lite():
    """Softmax routing, no low-rank query, and keys and values from one matrix. llama.cpp knows it by its 27 layers."""
    model = reference("deepseek2")[0]
    _drop(model, "attn_q_", "attn_k_b", "attn_v_b", "exp_probs_b")
    _unset(model, "_mla", "q_lora_rank", "expert_gating", "expert_group", "expert_weights")
    for name in [name for name in model.tensors if name.startswith("blk.2.")]:
        model.tensors |= {name.replace("2", str(layer), 1): model.tensors[name] for layer in range(3, 27)}
    sizes = {"attention.key_length": 48, "attention.value_length": 32, "attention.head_count_kv": 4}
    for name, value in (sizes | {"block_count": 27, "rope.scaling.yarn_log_multiplier": 0.0707}).items():
        model.set(name, value)
    for layer in range(27):
        _draw(model, f"blk.{layer}.attn_q", 4 * 48, 128)
        _draw(model, f"blk.{layer}.attn_kv_b", 4 * 64, 64)
    return model, 12


def early_qwen3next():
    model = reference("qwen3next")[0]
    _drop(model, "attn_qkv", "attn_gate")
    for layer in range(3):
        _draw(model, f"blk.{layer}.ssm_in", 384, 128)
    return model, 12


def long_qwen4exp():
    """Several chunks, of which the indexer drops some whole. Every expert is used, so that no near tie can flip."""
    model = reference("qwen4exp-split")[0]
    model.set("expert_used_count", 16)
    return model, 700


VARIANTS = {build.__name__: build for build in (small_gemma, deepseek_v2_lite, early_qwen3next, long_qwen4exp)}
RECORDED_POSITIONS = 12  # the last ones


def variant(name):
    model, count = VARIANTS[name]()
    return model, some_tokens(count)


PREDICTING_MODELS = ["glm4moe", "qwen35", "qwen35moe", "qwen3next", "qwen4exp", "deepseek2"]


def predicting(name):
    """A reference model with a prediction layer. DeepSeek's is made from its last layer."""
    model = reference(name)[0]
    if name == "deepseek2":
        model.tensors |= {key.replace("2", "3", 1): t for key, t in model.tensors.items() if key.startswith("blk.2.")}
        model.set("block_count", 4)
        model.set("nextn_predict_layers", 1)
        _draw(model, "blk.3.nextn.eh_proj", 128, 256)
        _draw(model, "blk.3.nextn.enorm", 128, low=0.6)
        _draw(model, "blk.3.nextn.hnorm", 128, low=0.6)
    return model


def merge(model, merged, *parts):
    """Join matrices, and their biases, as the converter does when asked to fuse them."""
    for name in [name for name in model.tensors if f".{parts[0]}." in name]:
        names = [name.replace(parts[0], part) for part in parts]
        joined = np.concatenate([model.tensors.pop(n)[1] for n in names], axis=-1 if name.endswith("bias") else -2)
        model.tensors[name.replace(parts[0], merged)] = ("F32", joined)


ALL_MODELS = [*REFERENCES, *VARIANTS]
_folder = tempfile.TemporaryDirectory(prefix="rigtune-models-")


@cache
def model_file(name):
    """A reference model or a variant, written once for all the tests that only read it."""
    model = variant(name)[0] if name in VARIANTS else reference(name)[0]
    return model.write(Path(_folder.name, f"{name}.gguf"))
