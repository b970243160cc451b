"""Where ik_llama.cpp differs: it deals layers out by their sizes, and -ncmoe takes the last layers of each GPU."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.findings import CPU
from rigtune.engine.tuning.llama.kv_cache import CacheOptions, Hyperparameters, cache_bytes_by_layer
from rigtune.engine.tuning.llama.placement.patterns import any_of
from rigtune.engine.tuning.llama.placement.rules import Rule
from rigtune.engine.tuning.llama.placement.weights import INPUT, Weights

MARGIN_BYTES = 2**30  # that it takes off each GPU's free memory, before it shares layers in proportion
_MIB = 2**20
_FLOAT_BYTES = 4
_SPLIT_PARTS = 1000
_LOGGED_LAYER = re.compile(r"^Layer +(\d+): +[\d.]+, +[\d.]+, +([\d.]+) +([\d.]+)? *MiB", re.MULTILINE)
_LOGGED_RULE = re.compile(r"^Tensor (\S+) \(size = [\d.]+ MiB\) buffer type overridden to (\S+)", re.MULTILINE)


@dataclass(frozen=True)
class LayerSizes:
    """Its own reckoning, which ignores every rule of -ot."""

    layer_bytes: list[float]  # with the KV cache, and the output last
    compute_bytes: float  # on each GPU

    @classmethod
    def estimated(cls, model: ModelFile, weights: Weights, options: CacheOptions) -> "LayerSizes":
        numbers = Hyperparameters(model)
        sizes = [*map(float, cache_bytes_by_layer(model, weights.layer_count, options)), 0.0]
        expert_rows = Counter[int]()
        dense_rows = Counter[int]()
        for weight in weights.loaded(predicts=True):
            if weight.layer != INPUT:
                sizes[weight.layer] += weight.size_bytes
            rows = model.tensors[weight.name].shape[1:2]
            if weight.kind != "dense":
                expert_rows[weight.layer] += sum(rows) * numbers.get("expert_used_count")
            elif re.search(r"\.ffn_(up|gate|down)\.", weight.name):
                dense_rows[weight.layer] += sum(rows)
        rows_at_once = max([0, *expert_rows.values(), *dense_rows.values()]) + 2 * numbers.get("embedding_length")
        compute_bytes = _FLOAT_BYTES * options.micro_batch * rows_at_once
        if embeddings := model.tensors.get("token_embd.weight"):
            sizes[-1] += max(0, _FLOAT_BYTES * options.micro_batch * embeddings.rows - compute_bytes)
        return cls(sizes, compute_bytes)

    @classmethod
    def logged(cls, log: str, layer_count: int) -> "LayerSizes | None":
        lines = _LOGGED_LAYER.findall(log)[: layer_count + 1]  # any more are a draft model's
        if [int(line[0]) for line in lines] != list(range(layer_count + 1)):
            return None
        return cls([float(line[1]) * _MIB for line in lines], max(float(line[2] or 0) for line in lines) * _MIB)

    def deal(self, layers: range, bounds: list[np.float32]) -> list[int]:
        """Return each layer's GPU. `bounds` are the running sums of the GPUs' shares."""
        total_bytes = self.compute_bytes * len(bounds) + sum(self.layer_bytes[layer] for layer in layers)
        gpus: list[int] = []
        dealt_bytes = 0.0
        for gpu, bound in enumerate(bounds):
            dealt_bytes += self.compute_bytes
            for layer in layers[len(gpus) :]:
                if dealt_bytes + self.layer_bytes[layer] / 2 >= float(bound) * total_bytes:
                    break
                dealt_bytes += self.layer_bytes[layer]
                gpus.append(gpu)
        return gpus + [len(bounds) - 1] * (len(layers) - len(gpus))

    def split_for(self, layers: range, counts: list[int]) -> list[int]:
        """The -ts that gives each GPU so many layers, even if these sizes are off by almost half a layer."""
        shares = []
        for count in counts:
            shares.append(self.compute_bytes + sum(self.layer_bytes[layer] for layer in layers[:count]))
            layers = layers[count:]
        return [round(_SPLIT_PARTS * share / sum(shares)) for share in shares]


def logged_rules(log: str) -> list[Rule]:
    """What its --fit chose."""
    return [Rule(f"^{re.escape(name)}$", buffer, "--fit") for name, buffer in _LOGGED_RULE.findall(log)]


def cpu_moe_rules(count: int, weights: Weights, gpu_of_layer: list[int], gpu_count: int) -> list[Rule]:
    """`gpu_count` is 1 where the GPUs share every layer."""
    layer_count = weights.layer_count
    if count >= layer_count or gpu_count < 2:
        with_experts = {weight.layer for weight in weights.loaded() if weight.kind == "down"}
        layers = sorted(with_experts, reverse=True)[:count]
        endings = "(weight|scale)"
    else:
        own_layers = [[n for n in range(layer_count) if gpu_of_layer[n] == gpu] for gpu in range(gpu_count)]
        shares = _apportioned(count, [len(own) for own in own_layers])
        layers = [layer for own, share in zip(own_layers, shares, strict=True) for layer in own[::-1][:share]]
        endings = "weight"
    pattern = rf"blk\.{any_of(layers)}\.ffn_(up|down|gate|gate_up)_exps\.{endings}"
    return [Rule(pattern, CPU, "--n-cpu-moe")] if layers else []


def _apportioned(count: int, layer_counts: list[int]) -> list[int]:
    wanted = [own * count / sum(layer_counts) for own in layer_counts]
    shares = [math.floor(share + 0.5) for share in wanted]
    gpus = range(len(shares))
    while sum(shares) > count:
        shares[max((gpu for gpu in gpus if shares[gpu]), key=lambda gpu: shares[gpu] - wanted[gpu])] -= 1
    while sum(shares) < count:
        with_room = (gpu for gpu in gpus if shares[gpu] < layer_counts[gpu])
        shares[min(with_room, key=lambda gpu: shares[gpu] - wanted[gpu])] += 1
    return shares
