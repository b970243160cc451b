"""A plain forward pass in float64, as the oracle for shapes and types that the reference models lack."""

import numpy as np


def worst_nmse(got, expected):
    assert got.shape == expected.shape
    return (((got - expected) ** 2).sum(1) / (expected**2).sum(1)).max()


def forward(model, tokens):
    x = model.floats("token_embd.weight")[tokens] * model.setting("embedding_scale", 1)
    scale = model.setting("residual_scale", 1)
    for block in (f"blk.{layer}" for layer in range(model.setting("block_count"))):
        x = x + scale * _attention(model, block, _norm(model, f"{block}.attn_norm", x))
        x = x + scale * _feed_forward(model, block, _norm(model, f"{block}.ffn_norm", x))
    head = "output" if "output.weight" in model.tensors else "token_embd"
    return _linear(model, head, _norm(model, "output_norm", x)) / model.setting("logit_scale", 1)


def _softmax(x):
    odds = np.exp(x - x.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _norm(model, name, x):
    if (weight := model.floats(f"{name}.weight")) is None:
        return x
    return weight * x / np.sqrt((x**2).mean(-1, keepdims=True) + model.setting("attention.layer_norm_rms_epsilon"))


def _linear(model, name, x):
    bias = model.floats(f"{name}.bias")
    return x @ model.floats(f"{name}.weight").swapaxes(-1, -2) + (0 if bias is None else bias)


def _rotate(model, x):
    columns = model.setting("rope.dimension_count", x.shape[-1])
    pairs, divisors = np.arange(columns // 2), model.floats("rope_freqs.weight")
    steps = model.setting("rope.freq_base", 1e4) ** (-2 * pairs / columns) / (1 if divisors is None else divisors)
    turns = np.exp(1j * np.arange(len(x))[:, None, None] * steps / model.setting("rope.scaling.factor", 1))
    first, second = (pairs, pairs + len(pairs)) if "qwen" in model.architecture else (2 * pairs, 2 * pairs + 1)
    turned = (x[..., first] + 1j * x[..., second]) * turns
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


def _attention(model, block, x):
    heads, kv_heads = model.setting("attention.head_count"), model.setting("attention.head_count_kv")
    q, k, v = (
        _norm(model, f"{block}.attn_{name}_norm", _linear(model, f"{block}.attn_{name}", x).reshape(len(x), count, -1))
        for name, count in zip("qkv", (heads, kv_heads, kv_heads), strict=True)
    )
    q, k, scale = _rotate(model, q), _rotate(model, k), model.setting("attention.scale", q.shape[-1] ** -0.5)
    seen, group = np.tri(len(x), dtype=bool), heads // kv_heads
    outs = [
        _softmax(np.where(seen, scale * q[:, head] @ k[:, head // group].T, -np.inf)) @ v[:, head // group]
        for head in range(heads)
    ]
    return _linear(model, f"{block}.attn_output", np.hstack(outs))


def _feed_forward(model, block, x):
    def swiglu(suffix):
        gate, up = (_linear(model, f"{block}.ffn_{name}{suffix}", x) for name in ("gate", "up"))
        return _linear(model, f"{block}.ffn_down{suffix}", up * gate / (1 + np.exp(-gate)))

    if not model.setting("expert_count"):
        return swiglu("")
    logits = _linear(model, f"{block}.ffn_gate_inp", x)
    least_chosen = np.sort(logits)[:, [-model.setting("expert_used_count")]]
    mixed = np.einsum("te,etc->tc", _softmax(np.where(logits >= least_chosen, logits, -np.inf)), swiglu("_exps"))
    return mixed + (swiglu("_shexp") if f"{block}.ffn_up_shexp.weight" in model.tensors else 0)
