"""Random tensors of any GGUF type. The gguf package cannot quantise to K types, so blocks are drawn as bytes."""

import math

import gguf
import numpy as np

# Where a block keeps its 16-bit floats, and the ratio of minimum to scale that centres its weights on zero.
_HALVES = {
    "Q4_0": (0, None),
    "Q4_1": (0, -7.5),
    "Q5_0": (0, None),
    "Q5_1": (0, -15.5),
    "Q8_0": (0, None),
    "Q2_K": (80, 1.5),
    "Q3_K": (108, None),
    "Q4_K": (0, 7.5),
    "Q5_K": (0, 15.5),
    "Q6_K": (208, None),
    **dict.fromkeys(["MXFP4", "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS"], (0, None)),
    **dict.fromkeys(["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ1_S", "IQ1_M"], (0, None)),
}
TYPES = ["F32", "F16", "BF16", *_HALVES]


def dequantise(raw, type_name):
    return gguf.quants.dequantize(raw, gguf.GGMLQuantizationType[type_name]).astype(np.float32)


def random_weights(type_name, shape, random, spread=1.0):
    """Return a tensor as a file holds it, with a standard deviation near `spread`. The shape is in NumPy's order."""
    kind = gguf.GGMLQuantizationType[type_name]
    if type_name not in _HALVES:
        return gguf.quants.quantize(random.normal(0, spread, shape).astype(np.float32), kind)
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (math.prod(shape) // block_weights, block_bytes), np.uint8)
    scales = random.uniform(0.5, 1, len(blocks)) * random.choice([-1, 1], len(blocks))
    set_scales(blocks, type_name, scales)
    set_scales(blocks, type_name, scales * spread / dequantise(blocks, type_name).std())
    return blocks.reshape(*shape[:-1], -1)


def set_scales(blocks, type_name, scales):
    offset, ratio = _HALVES[type_name]
    halves = np.stack([scales] if ratio is None else [scales, scales * ratio], axis=1).astype(np.float16)
    if type_name == "MXFP4":
        blocks[:, 0] = 128 + np.round(np.log2(np.abs(scales)))
    elif type_name == "IQ1_M":  # a nibble at the top of each of four words
        nibbles = halves.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, offset : offset + 2 * halves.shape[1]] = halves.view(np.uint8)
