"""Random tensors of any GGUF type. The gguf package cannot quantise to K types, so blocks are drawn as bytes."""

import math

import gguf
import numpy as np

from support.ik_types import IK_TYPES, dequantise_ik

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
    **dict.fromkeys(IK_TYPES, (0, None)),
}
TYPES = ["F32", "F16", "BF16", *_HALVES]
GGUF_TYPES = [name for name in TYPES if name not in IK_TYPES]


def dequantise(raw, type_name):
    if type_name in IK_TYPES:
        return dequantise_ik(raw, type_name)
    return gguf.quants.dequantize(raw, gguf.GGMLQuantizationType[type_name]).astype(np.float32)


def block_sizes(type_name, columns):
    """Return the weights that share a scale, and their bytes. In some types they are a whole row."""
    if type_name not in IK_TYPES:
        return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
    kind = IK_TYPES[type_name]
    if kind.row_scale:
        return columns, kind.row_scale_bytes + columns // 256 * kind.block_bytes
    return 256, kind.block_bytes


def random_weights(type_name, shape, random, spread=1.0):
    """Return a tensor as a file holds it, with a standard deviation near `spread`. The shape is in NumPy's order."""
    if type_name not in _HALVES:
        kind = gguf.GGMLQuantizationType[type_name]
        return gguf.quants.quantize(random.normal(0, spread, shape).astype(np.float32), kind)
    block_weights, block_bytes = block_sizes(type_name, shape[-1])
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
    elif type_name == "IQ4_KS":
        blocks[:, :4] = scales[:, None].astype(np.float32).view(np.uint8)
    elif type_name == "IQ1_M":  # a nibble at the top of each of four words
        nibbles = halves.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, offset : offset + 2 * halves.shape[1]] = halves.view(np.uint8)
