"""Writes small GGUF models, with the gguf package."""

import json
import math
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np

from support.ik_types import IK_TYPES
from support.weights import dequantise, random_weights

DATA = Path(__file__).parents[1] / "data"
REFERENCES = sorted(path.stem for path in (DATA / "reference").glob("*.json"))
CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@dataclass
class Model:
    architecture: str
    metadata: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)  # name: (type, data as the file holds it)

    def setting(self, name, default=None):
        return self.metadata.get(f"{self.architecture}.{name}", default)

    def set(self, name, value):
        self.metadata[f"{self.architecture}.{name}"] = value

    def floats(self, name):
        return dequantise(*self.tensors[name][::-1]).astype(np.float64) if name in self.tensors else None

    def quantise(self, type_name):
        for name, (_, data) in self.tensors.items():
            if data.ndim > 1 and data.shape[-1] % 32 == 0 and name.endswith("weight"):
                self.tensors[name] = (type_name, gguf.quants.quantize(data, gguf.GGMLQuantizationType[type_name]))

    def write(self, path, **splitting):
        writer = gguf.GGUFWriter(path, self.architecture, **splitting)
        for key, value in self.metadata.items():
            kind, item_kind = gguf.GGUFValueType.get_type(value), None
            if type(value) is int and value >= 0:  # as llama.cpp expects
                kind = gguf.GGUFValueType.UINT32
            elif key.endswith(("layer_multipliers", "head_offsets", "head_vocab_sizes")):
                item_kind = gguf.GGUFValueType.UINT64
            writer.add_key_value(key, value, kind, item_kind)
        for name, (type_name, data) in self.tensors.items():
            if kind := IK_TYPES.get(type_name):  # the writer takes the shape of anything but unsigned bytes on trust
                shape = (*data.shape[:-1], kind.columns(data.shape[-1]))
                writer.add_tensor(name, data.view(np.int8), raw_shape=shape, raw_dtype=kind.type_id)
            else:
                writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[type_name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def reference(name):
    """Return a reference model, its tokens, and llama.cpp's logits for them."""
    spec = json.loads((DATA / "reference" / f"{name}.json").read_text())
    model = Model(spec["architecture"], {key: entry["value"] for key, entry in spec["metadata"].items()})
    for tensor in spec["tensors"]:
        if "values" in tensor:
            flat = np.array(tensor["values"])
        else:  # NumPy keeps the raw stream stable between releases, but not its distributions
            raw = np.random.PCG64([spec["seed"], zlib.crc32(tensor["name"].encode())])
            low, high = tensor["uniform"]
            flat = low + (high - low) * (raw.random_raw(math.prod(tensor["shape"])) >> 40) / 2**24
        model.tensors[tensor["name"]] = ("F32", flat.astype(np.float32).reshape(tensor["shape"][::-1]))
    known = np.load(DATA / "reference" / f"{name}.npz")
    return model, known["tokens"].tolist(), known["logits"].astype(np.float32)


def random_model(
    architecture="llama",
    types=("F32",),
    *,
    width=64,
    heads=4,
    kv_heads=2,
    head=None,
    value_head=None,
    hidden=96,
    experts=0,
    used=2,
    shared=0,
    layers=2,
    vocabulary=300,
    tied=False,
    bias=False,
):
    """Matrices take the `types` in turn."""
    random, head = np.random.default_rng(0), head or width // heads
    value_head, model = value_head or head, Model(architecture)
    sizes = {"block_count": layers, "context_length": 8192, "embedding_length": width, "feed_forward_length": hidden}
    sizes |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads}
    sizes |= {"attention.key_length": head, "attention.value_length": value_head}
    sizes |= {"attention.layer_norm_rms_epsilon": 1e-5}
    for name, value in (
        sizes
        | (
            {"expert_feed_forward_length": hidden, "expert_count": experts, "expert_used_count": used}
            if experts
            else {}
        )
    ).items():
        model.set(name, value)

    def matrix(name, *shape, type_name=None, spread=None):
        type_name = type_name or types[len(model.tensors) % len(types)]
        data = random_weights(type_name, shape, random, spread or shape[-1] ** -0.5)
        model.tensors[f"{name}.weight"] = (type_name, data)
        if bias and "attn" in name:
            model.tensors[f"{name}.bias"] = ("F32", random.normal(0, 0.3, shape[0]).astype(np.float32))

    def norm(name, columns):
        model.tensors[f"{name}.weight"] = ("F32", random.uniform(0.6, 1.4, columns).astype(np.float32))

    def swiglu(pattern, columns, *stack):
        for name, shape in (("gate", (columns, width)), ("up", (columns, width)), ("down", (width, columns))):
            matrix(pattern.format(name), *stack, *shape)

    matrix("token_embd", vocabulary, width, spread=1.0)
    for block in (f"blk.{layer}" for layer in range(layers)):
        norm(f"{block}.attn_norm", width)
        for name, rows in (("q", heads * head), ("k", kv_heads * head), ("v", kv_heads * value_head)):
            matrix(f"{block}.attn_{name}", rows, width)
        matrix(f"{block}.attn_output", width, heads * value_head)
        for name in "qk" if architecture.startswith("qwen3") else "":
            norm(f"{block}.attn_{name}_norm", head)
        norm(f"{block}.ffn_norm", width)
        if experts:
            matrix(f"{block}.ffn_gate_inp", experts, width, type_name="F32")
        swiglu(f"{block}.ffn_{{}}" + ("_exps" if experts else ""), hidden, *([experts] if experts else []))
        if shared:
            swiglu(f"{block}.ffn_{{}}_shexp", shared)
    norm("output_norm", width)
    if not tied:
        matrix("output", vocabulary, width)
    return model


def sentencepiece_vocabulary(words):
    """Earlier words merge first."""
    kinds = [2, 3, 3, *[6] * 256, *[1] * len(words)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words],
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.scores": [-float(index) for index in range(len(kinds))],
    }


def write_chat_model(path, **sizes):
    vocabulary = sentencepiece_vocabulary([*"▁abcdefghijklmnopqrstuvwxyz", "he", "ll", "hell", "hello"])
    sizes = {"width": 256, "hidden": 256, "experts": 4} | sizes
    model = random_model("qwen3moe", ["Q4_K"], vocabulary=len(vocabulary["tokenizer.ggml.tokens"]), **sizes)
    model.tensors["output.weight"][1][3 + 128 : 3 + 256] = 0  # so that it writes only ASCII
    model.metadata |= vocabulary | {"general.name": "Tiny <b>chat</b>", "tokenizer.chat_template": CHAT_TEMPLATE}
    return model.write(path)


def write_scripted_model(path, pieces):
    """A model that answers every chat with these pieces: each token's embedding points at the next."""
    vocabulary = sentencepiece_vocabulary([piece for piece in pieces if not piece.startswith("<0x")])
    tokens = vocabulary["tokenizer.ggml.tokens"]
    model, script = random_model(layers=1, vocabulary=len(tokens)), [*map(tokens.index, pieces), tokens.index("</s>")]
    embedding, output = (model.tensors[f"{name}.weight"][1] for name in ("token_embd", "output"))
    embedding[:], output[:] = 1000 * np.eye(64)[0], 0
    embedding[script], output[script] = 1000 * np.eye(64)[1 : len(script) + 1], 9 * np.eye(64)[: len(script)]
    model.metadata |= vocabulary | {"tokenizer.chat_template": "{# <tool_call> #}" + CHAT_TEMPLATE}
    return model.write(path)


def some_tokens(count, vocabulary=256):
    return np.random.default_rng(1).integers(vocabulary, size=count).tolist()
