"""The built-in model: a mixture of experts with random weights, too large for the caches of this machine."""

import math
import string
from itertools import product
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.base.units import ceil_div
from rigtune.engine.model.file import SYNTHETIC_KEY

LAYERS = 12
WIDTH = 1024
EXPERT_WIDTH = 512
USED_EXPERTS = 8
HEADS = 16
KV_HEADS = 4
_MIN_EXPERTS = 32
_CACHE_MULTIPLE = 4
_Q4_K = gguf.GGMLQuantizationType.Q4_K
_F32 = gguf.GGMLQuantizationType.F32
_BLOCK_WEIGHTS, _BLOCK_BYTES = gguf.GGML_QUANT_SIZES[_Q4_K]
BYTES_PER_EXPERT = LAYERS * 3 * WIDTH * EXPERT_WIDTH // _BLOCK_WEIGHTS * _BLOCK_BYTES  # through all layers


def built_in_model(cache_bytes: int, report: Report) -> Path:
    """Return the model for a machine with this much last-level cache, writing it on first use."""
    experts = max(_MIN_EXPERTS, ceil_div(_CACHE_MULTIPLE * cache_bytes, BYTES_PER_EXPERT))
    path = _folder() / f"synthetic-v1-{experts}-experts.gguf"
    if not path.exists():
        with replacing(path) as partial:
            write_synthetic(partial, experts, report)
    return path


def is_built_in(path: Path) -> bool:
    """Such a file is written again when it is missing, unlike a synthetic model that somebody keeps elsewhere."""
    return path.parent == _folder() and path.match("synthetic-v1-*-experts.gguf")


def _folder() -> Path:
    return cache_directory() / "models"


def write_synthetic(path: Path, experts: int, report: Report, layers: int = LAYERS) -> None:
    writer = gguf.GGUFWriter(path, "qwen3moe")
    writer.add_name("Built-in model")
    writer.add_bool(SYNTHETIC_KEY, True)
    writer.add_block_count(layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(EXPERT_WIDTH * USED_EXPERTS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(USED_EXPERTS)
    writer.add_expert_feed_forward_length(EXPERT_WIDTH)
    shapes = _shapes(_add_vocabulary(writer), experts, layers)
    for name, shape in shapes.items():
        if _is_float(name):
            writer.add_tensor_info(name, shape, np.dtype(np.float32), 4 * math.prod(shape), _F32)
        else:
            byte_shape = gguf.quant_shape_to_byte_shape(shape, _Q4_K)
            writer.add_tensor_info(name, byte_shape, np.dtype(np.uint8), math.prod(byte_shape), _Q4_K)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        random = np.random.default_rng(0)
        for done, (name, shape) in enumerate(shapes.items()):
            writer.write_tensor_data(_random_tensor(name, shape, random))
            report(Progress("Writing the synthetic model", done + 1, len(shapes)))
    finally:
        writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter) -> int:
    letters = "▁" + string.ascii_letters
    words = [*letters, *map("".join, product(letters, string.ascii_lowercase))]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words])
    types = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256, *[kinds.NORMAL] * len(words)]
    writer.add_token_types(types)
    return len(types)


def _shapes(vocabulary: int, experts: int, layers: int) -> dict[str, tuple[int, ...]]:
    """In NumPy's order of axes."""
    head = WIDTH // HEADS
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (WIDTH,),
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (KV_HEADS * head, WIDTH),
        "attn_v": (KV_HEADS * head, WIDTH),
        "attn_q_norm": (head,),
        "attn_k_norm": (head,),
        "attn_output": (WIDTH, WIDTH),
        "ffn_norm": (WIDTH,),
        "ffn_gate_inp": (experts, WIDTH),
        "ffn_gate_exps": (experts, EXPERT_WIDTH, WIDTH),
        "ffn_up_exps": (experts, EXPERT_WIDTH, WIDTH),
        "ffn_down_exps": (experts, WIDTH, EXPERT_WIDTH),
    }
    shapes = {"token_embd": (vocabulary, WIDTH), "output_norm": (WIDTH,), "output": (vocabulary, WIDTH)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _is_float(name: str) -> bool:
    return "norm" in name or "gate_inp" in name


def _random_tensor(name: str, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.generic]:
    if "norm" in name:
        return np.ones(shape, np.float32)
    if _is_float(name):
        return random.standard_normal(shape, np.float32) / 32
    blocks = random.integers(0, 256, (math.prod(shape) // _BLOCK_WEIGHTS, _BLOCK_BYTES), np.uint8)
    # Weights centre on zero and the embedding outweighs the layers, so that routing follows the token and varies.
    step = 0.25 if name.startswith("token_embd") else 0.002
    blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
    blocks[:, 4:16] = [1] * 8 + [0x11] * 4  # every factor is 1
    return blocks
