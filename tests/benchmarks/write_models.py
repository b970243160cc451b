"""Writes models with random weights for the benchmark: a few layers of real models' shapes, and a file of each type."""

import math
import sys
from pathlib import Path

import numpy as np

from support.models import reference
from support.weights import GGUF_TYPES, random_weights

VOCABULARY = 8192  # a real one would outweigh so few layers
NEW_TYPES = GGUF_TYPES[GGUF_TYPES.index("MXFP4") :]


def resized(name, settings, shapes, layers=4, type_of=lambda name: "Q4_K"):
    """A reference model with other sizes. Shapes are in NumPy's order, and default to a row of the model's width."""
    model, random, width = reference(name)[0], np.random.default_rng(0), settings["embedding_length"]
    last = max(int(name.split(".")[1]) for name in model.tensors if name.startswith("blk."))
    names = [name for name in model.tensors if not name.startswith("blk.") or int(name.split(".")[1]) < layers]
    names += [n.replace(str(last), str(new), 1) for new in range(last + 1, layers) for n in names if f".{last}." in n]
    model.metadata = {
        key: value for key, value in model.metadata.items() if "nextn" not in key and "recurrent" not in key
    }
    for key, value in (settings | {"block_count": layers, "vocab_size": VOCABULARY}).items():
        model.set(key, value)
    shapes = shapes | dict.fromkeys(["token_embd", "output"], (VOCABULARY, width))
    model.tensors = {}
    for name in names:
        shape = shapes.get(
            (name.split(".", 2)[2] if name.startswith("blk.") else name).removesuffix(".weight"), (width,)
        )
        if len(shape) == 1 or "bias" in name or "gate_inp" in name or "conv" in name:
            values = random.normal(0, 0.02, shape) + ("norm" in name) - name.endswith("ssm_a")
            model.tensors[name] = ("F32", values.astype(np.float32))
            continue
        kind = type_of(name) if shape[-1] % 256 == 0 or type_of(name) == "MXFP4" else "Q4_0"
        rows = random_weights(kind, (min(509, shape[-2]), shape[-1]), random, shape[-1] ** -0.5)
        model.tensors[name] = (
            kind,
            rows[random.integers(len(rows), size=math.prod(shape[:-1]))].reshape(*shape[:-1], -1),
        )
    return model


def feed_forward(width, hidden, suffix="", *experts):
    shapes = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    return {f"ffn_{name}{suffix}": (*experts, *shape) for name, shape in shapes.items()}


def mixture(width, hidden, experts, used):
    settings = {"embedding_length": width, "expert_count": experts, "expert_used_count": used}
    shapes = feed_forward(width, hidden, "_exps", experts) | feed_forward(width, hidden, "_shexp")
    shapes |= {"ffn_gate_inp": (experts, width), "ffn_gate_inp_shexp": (1, width)}
    shapes |= dict.fromkeys(["ffn_gate_inp.bias", "exp_probs_b.bias"], (experts,))
    return settings | {"expert_feed_forward_length": hidden}, shapes


def attention(width, heads, kv_heads, columns, query_parts=1):
    settings = {"attention.head_count": heads, "attention.head_count_kv": kv_heads}
    settings |= {"attention.key_length": columns, "attention.value_length": columns}
    rows = {"attn_q": query_parts * heads * columns, "attn_k": kv_heads * columns, "attn_v": kv_heads * columns}
    shapes = {name: (count, width) for name, count in rows.items()} | {f"{n}.bias": (c,) for n, c in rows.items()}
    shapes |= {"attn_output": (width, heads * columns), "attn_sinks": (heads,)}
    return settings, shapes | dict.fromkeys(["attn_q_norm", "attn_k_norm"], (columns,))


def joined(*parts):
    return [{key: value for part in side for key, value in part.items()} for side in zip(*parts, strict=True)]


def qwen35moe():
    """Qwen3.5-35B-A3B"""
    settings = {"ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 32, "ssm.inner_size": 4096}
    settings |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
    settings |= {"expert_shared_feed_forward_length": 512}
    shapes = {"attn_qkv": (8192, 2048), "attn_gate": (4096, 2048), "ssm_out": (2048, 4096), "ssm_conv1d": (8192, 4)}
    shapes |= {
        "ssm_beta": (32, 2048),
        "ssm_alpha": (32, 2048),
        "ssm_dt.bias": (32,),
        "ssm_a": (32,),
        "ssm_norm": (128,),
    }
    return resized("qwen35moe", *joined(mixture(2048, 512, 256, 8), attention(2048, 16, 2, 256, 2), (settings, shapes)))


def gpt_oss():
    """gpt-oss-20b"""
    own = {"attention.sliding_window": 128}, {f"ffn_{name}_exps.bias": (32, 2880) for name in ("gate", "up", "down")}
    sizes = joined(mixture(2880, 2880, 32, 4), attention(2880, 64, 8, 64), own)
    return resized("gpt-oss", *sizes, type_of=lambda name: "MXFP4" if "_exps" in name else "Q4_0")


def deepseek2():
    """GLM-4.7-Flash"""
    sizes = {"head_count": 20, "q_lora_rank": 768, "kv_lora_rank": 512, "key_length": 576, "value_length": 512}
    settings = {
        f"attention.{name}": size for name, size in (sizes | {"key_length_mla": 256, "value_length_mla": 256}).items()
    }
    settings |= {"rope.dimension_count": 64, "feed_forward_length": 10240}
    settings |= {"expert_group_count": 1, "expert_group_used_count": 1}
    shapes = {"attn_q_a": (768, 2048), "attn_q_a_norm": (768,), "attn_q_b": (5120, 768), "attn_output": (2048, 5120)}
    shapes |= {"attn_kv_a_mqa": (576, 2048), "attn_kv_a_norm": (512,)}
    shapes |= {"attn_k_b": (20, 512, 192), "attn_v_b": (20, 256, 512)} | feed_forward(2048, 10240)
    return resized("deepseek2", *joined(mixture(2048, 1536, 64, 4), (settings, shapes)), layers=5)


def dense(type_name, layers=10):
    own = {"embedding_length": 2048, "feed_forward_length": 8192}, feed_forward(2048, 8192)
    return resized("qwen3", *joined(attention(2048, 16, 4, 128), own), layers, type_of=lambda name: type_name)


if __name__ == "__main__":
    for build in (qwen35moe, gpt_oss, deepseek2):
        build().write(Path(sys.argv[1]) / f"random-{build.__name__}.gguf")
    for type_name in NEW_TYPES:
        dense(type_name).write(Path(sys.argv[1]) / f"random-{type_name}.gguf")
