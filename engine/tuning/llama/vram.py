"""Shares each GPU's memory between layers, experts, the KV cache, the micro-batch and an expert cache. Estimates."""

import re
from dataclasses import dataclass, replace

from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.kv_cache import CacheOptions, Hyperparameters, cache_bytes_by_layer
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, LlamaSettings

_MIB = 2**20
_MARGIN_BYTES = 768 * _MIB  # for the driver, and for what is not counted
_ACTIVATION_ROWS = 48  # alive at once for each token, in widths of the model
_FLOAT_BYTES = 4
_HALF_BYTES = 2


@dataclass(frozen=True)
class Layers:
    """Bytes by layer, for one size of micro-batch. The output is the last layer, as -ngl and -ts count it."""

    dense: list[int]  # with the layer's KV cache, or with the logits
    experts: list[int]
    compute_bytes: int  # on every GPU

    @classmethod
    def of(
        cls, model: ModelFile, options: CacheOptions, logit_rows: int | None = None, offloads_cache: bool = True
    ) -> "Layers":
        """`logit_rows` is the server's own limit. Builds without one keep a row for each token of the micro-batch."""
        layer_of = {name: int(found[1]) for name in model.tensors if (found := re.match(r"blk\.(\d+)\.", name))}
        output_layer = max(layer_of.values(), default=0) + 1
        dense = [0] * (output_layer + 1)
        experts = [0] * (output_layer + 1)
        for name, tensor in model.tensors.items():
            serves_as_output = name == "token_embd.weight" and "output.weight" not in model.tensors
            if "token_embd" in name and not serves_as_output:  # looked up on the CPU
                continue
            sizes = experts if "_exps" in name else dense
            sizes[layer_of.get(name, output_layer)] += tensor.size_bytes
        if offloads_cache:
            for layer, size_bytes in enumerate(cache_bytes_by_layer(model, output_layer, options)):
                dense[layer] += size_bytes
        if embeddings := model.tensors.get("token_embd.weight"):
            rows = min(options.micro_batch, logit_rows or options.micro_batch)
            dense[output_layer] += _FLOAT_BYTES * rows * embeddings.rows
        return cls(dense, experts, _compute_bytes(Hyperparameters(model), options))

    def room(self, free_bytes: list[int]) -> list[int]:
        return [free - _MARGIN_BYTES - self.compute_bytes for free in free_bytes]

    def split(self, room: list[int], cpu_moe: int) -> list[int]:
        """Fill the cards from the last layer back, as llama.cpp places them, and return how many layers each takes."""
        sizes = list(self.dense)
        for layer in range(cpu_moe, len(sizes)):
            sizes[layer] += self.experts[layer]
        counts = []
        for left_bytes in reversed(room):
            count = 0
            while sizes and sizes[-1] <= left_bytes:
                left_bytes -= sizes.pop()
                count += 1
            counts.append(count)
        return counts[::-1]


def _compute_bytes(numbers: Hyperparameters, options: CacheOptions) -> int:
    """A micro-batch's activations and attention mask, and without flash attention its scores too."""
    position_bytes = _HALF_BYTES
    if not options.flash_attention:
        position_bytes = _FLOAT_BYTES * (1 + numbers.get("attention.head_count"))
    token_bytes = _FLOAT_BYTES * _ACTIVATION_ROWS * numbers.get("embedding_length")
    token_bytes += position_bytes * options.slots.context_of_each(options.context)
    return options.micro_batch * token_bytes


def fitted(settings: LlamaSettings, layers: Layers, free_bytes: list[int], slack: int = 0) -> LlamaSettings | None:
    """Put as much on the GPUs as fits, less `slack` layers."""
    room = layers.room(free_bytes)
    layer_count = len(layers.dense)
    most_on_cpu = layer_count - 1 if any(layers.experts) else 0
    fewest_on_cpu = next((n for n in range(most_on_cpu) if sum(layers.split(room, n)) == layer_count), most_on_cpu)
    cpu_moe = min(fewest_on_cpu + slack, most_on_cpu) if fewest_on_cpu else 0
    counts = layers.split(room, cpu_moe)
    gpu_layers = sum(counts)
    if gpu_layers < layer_count:
        gpu_layers -= slack
    if gpu_layers <= 0:
        return None
    return replace(
        settings,
        gpu_layers=gpu_layers,
        cpu_moe=cpu_moe or None,
        tensor_split=_tensor_split(counts),
        moe_cache_mib=None,
        moe_cache_cpu_share=None,
    )


def cached(settings: LlamaSettings, layers: Layers, free_bytes: list[int]) -> list[LlamaSettings]:
    """Every expert on the CPU, behind a cache of a tenth of them, or of all the room that is left."""
    room = layers.room(free_bytes)
    layer_count = len(layers.dense)
    if min(room) <= 0 or not any(layers.experts):
        return []
    # The cache is split like the layers, so both go in proportion to each card's room.
    counts = [round(layer_count * own / sum(room)) for own in room]
    usable_bytes = min(own * sum(counts) // count for own, count in zip(room, counts, strict=True) if count)
    spare_mib = (usable_bytes - sum(layers.dense)) // _MIB
    experts_mib = sum(layers.experts) // _MIB
    sizes_mib = {min(spare_mib, experts_mib // 10), min(spare_mib, experts_mib)}
    placed = replace(settings, gpu_layers=layer_count, cpu_moe=ALL_LAYERS, tensor_split=_tensor_split(counts))
    return [replace(placed, moe_cache_mib=size) for size in sorted(sizes_mib) if size > 0]


def _tensor_split(counts: list[int]) -> str | None:
    return ",".join(map(str, counts)) if len(counts) > 1 else None
