"""Shares each GPU's memory between layers, experts, the KV cache, the micro-batch and an expert cache. Estimates."""

import re
from dataclasses import dataclass, replace

from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, LlamaSettings

_MARGIN_BYTES = 768 * 2**20  # for the driver, and for what is not counted
_ACTIVATIONS_PER_COLUMN = 48  # float32 rows alive at once, in widths of the model
_KV_BYTES_PER_VALUE = {"f32": 4.0, "q8_0": 34 / 32, "q5_1": 24 / 32, "q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32}
_MIB = 2**20


@dataclass(frozen=True)
class Layers:
    """Bytes by layer. The output is the last, as -ngl and -ts count it."""

    dense: list[int]  # with the layer's KV cache
    experts: list[int]
    bytes_per_batch_token: int

    @classmethod
    def of(cls, model: ModelFile, context: int, cache_types: tuple[str | None, str | None]) -> "Layers":
        def number(key: str, default: int) -> int:
            value = model.metadata.get(f"{model.architecture}.{key}")
            return value if isinstance(value, int) else default

        numbers = {name: int(found[1]) for name in model.tensors if (found := re.match(r"blk\.(\d+)\.", name))}
        count = max(numbers.values(), default=0) + 1
        dense, experts = [0] * (count + 1), [0] * (count + 1)
        width, heads = number("embedding_length", 4096), number("attention.head_count", 32) or 1
        columns = [
            number("attention.head_count_kv", heads) * number(f"attention.{kind}_length", width // heads)
            for kind in ("key", "value")
        ]
        per_value = [_KV_BYTES_PER_VALUE.get(kind or "", 2.0) for kind in cache_types]
        for name, tensor in model.tensors.items():
            if "token_embd" not in name or (name == "token_embd.weight" and "output.weight" not in model.tensors):
                (experts if "_exps" in name else dense)[numbers.get(name, count)] += tensor.size_bytes
            if name.endswith("attn_output.weight") and name in numbers:  # recurrent layers have none, and no KV cache
                latent = name.replace("attn_output", "attn_kv_a_mqa")
                sizes = [model.tensors[latent].rows, 0] if latent in model.tensors else columns
                dense[numbers[name]] += round(context * sum(a * b for a, b in zip(sizes, per_value, strict=True)))
        vocabulary = model.tensors["token_embd.weight"].rows if "token_embd.weight" in model.tensors else 0
        return cls(dense, experts, 4 * (vocabulary + _ACTIVATIONS_PER_COLUMN * width) + 2 * context)

    def room(self, free_bytes: list[int], micro_batch: int) -> list[int]:
        return [free - _MARGIN_BYTES - micro_batch * self.bytes_per_batch_token for free in free_bytes]

    def split(self, room: list[int], cpu_moe: int) -> list[int]:
        """Fill the cards from the last layer back, as llama.cpp places them, and return how many layers each takes."""
        sizes = [
            dense + experts * (n >= cpu_moe)
            for n, (dense, experts) in enumerate(zip(self.dense, self.experts, strict=True))
        ]
        counts = []
        for left in reversed(room):
            counts.append(0)
            while sizes and sizes[-1] <= left:
                left, counts[-1] = left - sizes.pop(), counts[-1] + 1
        return counts[::-1]


def fitted(settings: LlamaSettings, layers: Layers, free_bytes: list[int], slack: int = 0) -> LlamaSettings | None:
    """Put as much on the GPUs as fits beside these settings' micro-batch, less `slack` layers."""
    room, count = layers.room(free_bytes, settings.micro_batch or 512), len(layers.dense)
    on_cpu = range(count) if any(layers.experts) else range(1)
    least = next((n for n in on_cpu if sum(layers.split(room, n)) == count), on_cpu[-1])
    cpu_moe = min(least + slack, on_cpu[-1]) if least else 0
    counts = layers.split(room, cpu_moe)
    gpu_layers = sum(counts) - slack * (sum(counts) < count)
    if gpu_layers <= 0:
        return None
    split = ",".join(map(str, counts)) if len(counts) > 1 else None
    uncached = {"moe_cache_mib": None, "moe_cache_cpu_share": None}
    return replace(settings, gpu_layers=gpu_layers, cpu_moe=cpu_moe or None, tensor_split=split, **uncached)


def cached(settings: LlamaSettings, layers: Layers, free_bytes: list[int]) -> list[LlamaSettings]:
    """Every expert on the CPU, behind a cache of a tenth of them, or of all the room that is left."""
    room, count = layers.room(free_bytes, settings.micro_batch or 512), len(layers.dense)
    if min(room) <= 0 or not any(layers.experts):
        return []
    # The cache is split like the layers, so both go in proportion to each card's room.
    counts = [round(count * own / sum(room)) for own in room]
    whole = sum(layers.dense)
    spare_mib = min(own * sum(counts) // n - whole for own, n in zip(room, counts, strict=True) if n) // _MIB
    sizes = {min(spare_mib, sum(layers.experts) // share // _MIB) for share in (10, 1)}
    placed = replace(
        settings,
        gpu_layers=count,
        cpu_moe=ALL_LAYERS,
        tensor_split=",".join(map(str, counts)) if len(room) > 1 else None,
    )
    return [replace(placed, moe_cache_mib=size) for size in sorted(sizes) if size > 0]
