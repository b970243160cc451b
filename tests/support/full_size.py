"""Reference models with the layers and attention of full-size ones, which alone decide the size of the KV cache."""

import numpy as np

from support.models import reference

_WIDTH = 128


def _resized(name, settings, shapes_of):
    """Every layer is the first one again, with attention tensors of the shapes that `shapes_of` gives."""
    model = reference(name)[0]
    first = {key.removeprefix("blk.0."): tensor for key, tensor in model.tensors.items() if key.startswith("blk.0.")}
    model.tensors = {key: tensor for key, tensor in model.tensors.items() if not key.startswith("blk.")}
    for key, value in settings.items():
        model.set(key, value)
    for layer in range(settings["block_count"]):
        zeros = {key: ("F32", np.zeros(shape, np.float32)) for key, shape in shapes_of(layer).items()}
        model.tensors |= {f"blk.{layer}.{key}": tensor for key, tensor in (first | zeros).items()}
    return model


def _attention_shapes(heads, kv_heads, length):
    return {
        "attn_q.weight": (heads * length, _WIDTH),
        "attn_k.weight": (kv_heads * length, _WIDTH),
        "attn_v.weight": (kv_heads * length, _WIDTH),
        "attn_output.weight": (_WIDTH, heads * length),
    }


def gemma4_26b():
    slides = [layer % 6 != 5 for layer in range(30)]
    kv_heads = [8 if sliding else 2 for sliding in slides]
    settings = {
        "block_count": 30,
        "attention.head_count": 8,  # the real 16 would only make the file larger
        "attention.head_count_kv": kv_heads,
        "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": slides,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        settings |= {key: 512, f"{key}_swa": 256}

    def shapes_of(layer):
        length = 256 if slides[layer] else 512
        norms = {"attn_q_norm.weight": length, "attn_k_norm.weight": length}
        return _attention_shapes(8, kv_heads[layer], length) | norms

    model = _resized("gemma4", settings, shapes_of)
    model.tensors["rope_freqs.weight"] = ("F32", np.ones(256, np.float32))
    return model


def gpt_oss_120b():
    settings = {
        "block_count": 36,
        "attention.head_count": 8,  # as above, for the real 64
        "attention.head_count_kv": 8,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.sliding_window": 128,
    }
    biases = {f"attn_{part}.bias": 8 * 64 for part in "qkv"}
    return _resized("gpt-oss", settings, lambda layer: _attention_shapes(8, 8, 64) | biases)
