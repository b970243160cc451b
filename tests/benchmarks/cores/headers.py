"""Headers of full-size models, written from their published dimensions. Every weight reads as zero."""

import math
from dataclasses import replace
from pathlib import Path

import gguf

from rigtune.engine.model.file import ModelFile, open_model
from rigtune.engine.plan.tensor import Tensor

ZEROS = Path("/dev/zero")


def header_of(path):
    """Any model's, of which only the header need be there."""
    model = open_model(path, header_only=True)
    tensors = {name: replace(tensor, path=ZEROS, offset_bytes=0) for name, tensor in model.tensors.items()}
    return replace(model, tensors=tensors, missing_bytes=0)


def qwen3_235b():
    """Q4_K_M"""
    options = {
        "attention.head_count": 64,
        "attention.head_count_kv": 4,
        "attention.key_length": 128,
        "attention.value_length": 128,
        "expert_count": 128,
        "expert_used_count": 8,
    }

    def layer_tensors(layer):
        sensitive = _sensitive_type(layer, 94)
        return {
            "attn_norm.weight": ("F32", 4096),
            "attn_q.weight": ("Q4_K", 4096, 8192),
            "attn_k.weight": ("Q4_K", 4096, 512),
            "attn_v.weight": (sensitive, 4096, 512),
            "attn_q_norm.weight": ("F32", 128),
            "attn_k_norm.weight": ("F32", 128),
            "attn_output.weight": ("Q4_K", 8192, 4096),
            "ffn_norm.weight": ("F32", 4096),
            "ffn_gate_inp.weight": ("F32", 4096, 128),
            **_feed_forward("_exps", "Q4_K", sensitive, 4096, 1536, 128),
        }

    return _header("Qwen3-235B", "qwen3moe", options, map(layer_tensors, range(94)), ("Q6_K", 4096, 151_936))


def gpt_oss_120b():
    """MXFP4 experts, and Q8_0 for the other matrices"""
    options = {
        "attention.head_count": 64,
        "attention.head_count_kv": 8,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.sliding_window": 128,
        "expert_count": 128,
        "expert_used_count": 4,
    }
    tensors = {
        "attn_q.weight": ("Q8_0", 2880, 4096),
        "attn_k.weight": ("Q8_0", 2880, 512),
        "attn_v.weight": ("Q8_0", 2880, 512),
        "attn_output.weight": ("Q8_0", 4096, 2880),
        "ffn_gate_inp.weight": ("F32", 2880, 128),
        **_feed_forward("_exps", "MXFP4", "MXFP4", 2880, 2880, 128),
    }
    tensors |= {name.replace("weight", "bias"): ("F32", *rows) for name, (_, _, *rows) in tensors.items()}
    tensors |= {
        "attn_norm.weight": ("F32", 2880),
        "attn_sinks.weight": ("F32", 64),
        "post_attention_norm.weight": ("F32", 2880),
    }
    return _header("gpt-oss-120b", "gpt-oss", options, [tensors] * 36, ("Q8_0", 2880, 201_088))


def deepseek_v3():
    """Q4_K_M"""
    options = {
        "attention.head_count": 128,
        "attention.q_lora_rank": 1536,
        "attention.kv_lora_rank": 512,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "rope.dimension_count": 64,
        "leading_dense_block_count": 3,
        "expert_count": 256,
        "expert_used_count": 8,
        "expert_group_count": 8,
        "expert_group_used_count": 4,
        "expert_gating_func": 2,
        "expert_weights_norm": True,
    }

    def layer_tensors(layer):
        sensitive = _sensitive_type(layer, 61)
        tensors = {
            "attn_norm.weight": ("F32", 7168),
            "attn_q_a.weight": ("Q4_K", 7168, 1536),
            "attn_q_a_norm.weight": ("F32", 1536),
            "attn_q_b.weight": ("Q4_K", 1536, 128 * 192),
            "attn_kv_a_mqa.weight": ("Q4_K", 7168, 576),
            "attn_kv_a_norm.weight": ("F32", 512),
            "attn_k_b.weight": ("Q5_0", 128, 512, 128),  # its rows are too short for Q4_K
            "attn_v_b.weight": ("Q4_K", 512, 128, 128),
            "attn_output.weight": ("Q4_K", 128 * 128, 7168),
            "ffn_norm.weight": ("F32", 7168),
        }
        if layer < options["leading_dense_block_count"]:
            return tensors | _feed_forward("", "Q4_K", sensitive, 7168, 18432)
        return tensors | {
            "ffn_gate_inp.weight": ("F32", 7168, 256),
            "exp_probs_b.bias": ("F32", 256),
            **_feed_forward("_exps", "Q4_K", sensitive, 7168, 2048, 256),
            **_feed_forward("_shexp", "Q4_K", sensitive, 7168, 2048),
        }

    return _header("DeepSeek-V3", "deepseek2", options, map(layer_tensors, range(61)), ("Q6_K", 7168, 129_280))


HEADERS = (qwen3_235b, gpt_oss_120b, deepseek_v3)


def _sensitive_type(layer, layers):
    """In Q4_K_M, the first and last eighth of the layers have wider values and down matrices, as has every third."""
    eighth = layers // 8
    in_the_middle = eighth <= layer < 7 * layers // 8
    return "Q4_K" if in_the_middle and (layer - eighth) % 3 < 2 else "Q6_K"


def _feed_forward(suffix, up_type, down_type, width, hidden, *experts):
    return {
        f"ffn_gate{suffix}.weight": (up_type, width, hidden, *experts),
        f"ffn_up{suffix}.weight": (up_type, width, hidden, *experts),
        f"ffn_down{suffix}.weight": (down_type, hidden, width, *experts),
    }


def _header(name, architecture, options, layers, output):
    """A tensor is given as its type, and then its shape in GGUF's order."""
    layers = list(layers)
    _, width, _ = output
    described = {"token_embd.weight": output, "output_norm.weight": ("F32", width), "output.weight": output}
    for layer, tensors in enumerate(layers):
        described |= {f"blk.{layer}.{key}": tensor for key, tensor in tensors.items()}
    options = options | {
        "block_count": len(layers),
        "embedding_length": width,
        "context_length": 131_072,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    metadata = {f"{architecture}.{key}": value for key, value in options.items()}
    metadata |= {"general.architecture": architecture, "general.name": name}
    return ModelFile((ZEROS,), metadata, {key: _tensor(key, *tensor) for key, tensor in described.items()})


def _tensor(name, type_name, *shape):
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
    return Tensor(name, type_name, shape, ZEROS, 0, math.prod(shape) // block_weights * block_bytes)
