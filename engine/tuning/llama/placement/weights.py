"""A model's tensors as llama.cpp loads them: each belongs to the input, to a layer or to the output."""

import re
from dataclasses import dataclass
from typing import cast

from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.findings import PartKind
from rigtune.engine.tuning.llama.kv_cache import Hyperparameters
from rigtune.engine.tuning.llama.placement.patterns import matching

INPUT = -1  # as a layer's number. The output's is the count of layers, as -ngl and -ts have it
_EMBEDDINGS = "token_embd.weight"
_EXPERTS = re.compile(r"\.ffn_(gate_up|gate|up|down)_(?:ch)?exps")
# Those of no layer, by their names before the last dot. The rest are the output's.
_OF_THE_INPUT = ("token_embd", "per_layer_token_embd", "position_embd", "token_types", "value_embd", "mask_embd")
_OF_THE_FIRST_LAYER = ("token_embd_norm", "token_embd_proj", "per_layer_model_proj", "per_layer_proj_norm", "conv1d")
_OF_EVERY_LAYER = ("rope_freqs", "rope_factors_long", "rope_factors_short")


@dataclass(frozen=True)
class Weight:
    name: str
    layer: int
    kind: PartKind
    size_bytes: int


class Weights:
    def __init__(self, model: ModelFile) -> None:
        numbers = Hyperparameters(model)
        layer_of = {name: int(found[1]) for name in model.tensors if (found := re.match(r"blk\.(\d{1,4})\.", name))}
        self.layer_count = max(layer_of.values(), default=0) + 1
        # The last layers may only predict further tokens. They count as layers, and are loaded only to speculate.
        self.predicting_layers = range(self.layer_count - numbers.get("nextn_predict_layers"), self.layer_count)
        self._names = list(model.tensors)
        self._matches: dict[str, frozenset[str]] = {}
        self._all = []
        for name, tensor in model.tensors.items():
            experts = _EXPERTS.search(name)
            kind = cast(PartKind, experts[1]) if experts else "dense"
            layers = [layer_of[name]] if name in layer_of else self._layers_sharing(name, model)
            if name == _EMBEDDINGS and "output.weight" not in model.tensors:  # a second copy gives the logits
                layers.append(self.layer_count)
            self._all += [Weight(name, layer, kind, tensor.size_bytes) for layer in layers]

    def loaded(self, predicts: bool = False) -> list[Weight]:
        return [weight for weight in self._all if predicts or weight.layer not in self.predicting_layers]

    def matching(self, pattern: str) -> frozenset[str]:
        if pattern not in self._matches:
            self._matches[pattern] = matching(pattern, self._names)
        return self._matches[pattern]

    def _layers_sharing(self, name: str, model: ModelFile) -> list[int]:
        stem = name.rpartition(".")[0]
        if stem in _OF_THE_INPUT:
            return [INPUT]
        if stem in _OF_THE_FIRST_LAYER:
            return [0]
        if stem in _OF_EVERY_LAYER and model.architecture == "gemma4":  # whose sliding windows do without
            return [layer for layer in range(self.layer_count) if not Hyperparameters(model).window(layer)]
        if stem in _OF_EVERY_LAYER:
            return list(range(self.layer_count))
        return [self.layer_count]
