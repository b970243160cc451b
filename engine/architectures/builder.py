"""Hands an architecture its constants and tensors, checked, and collects its operations."""

import math

from rigtune.engine.errors import InputError, UnsupportedModelError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.header import Array
from rigtune.engine.model.layouts import LAYOUTS
from rigtune.engine.plan import Buffer, Linear, Operation, Plan
from rigtune.engine.tensor import Tensor


def unsupported(what: str, remedy: str = "Choose another model") -> UnsupportedModelError:
    return UnsupportedModelError(f"The embedded engine does not support {what}. {remedy}.")


class Builder:
    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.operations: list[Operation] = []
        self._taken: dict[str, Tensor] = {}
        self._layer_arrays: dict[str, list[int]] = {}
        self.residual = Buffer("residual", self.count("embedding_length"))
        self.normalised = Buffer("normalised", self.residual.columns)
        self.logits = Buffer("logits", self.find("token_embd.weight").rows)
        self.epsilon = self.number("attention.layer_norm_rms_epsilon")
        self.layers = range(self.count("block_count"))

    def inconsistent(self, fault: str) -> InputError:
        return InputError(f"{self.model.paths[0]} is inconsistent: {fault}. Convert or download it again.")

    def key(self, name: str) -> str:
        return f"{self.model.architecture}.{name}"

    def count(self, name: str, default: int | None = None, layer: int = 0) -> int:
        """Return a size from the metadata, which gives either one for all layers or one for each."""
        key = self.key(name)
        if isinstance(self.model.metadata.get(key), Array):
            if key not in self._layer_arrays:
                self._layer_arrays[key] = self.model.array(key, int)
            if layer >= len(self._layer_arrays[key]):
                raise self.inconsistent(f"{key} has no entry for layer {layer}")
            value = self._layer_arrays[key][layer]
        else:
            value = self.model.get(key, int, default)
        if value < (0 if default == 0 else 1):
            raise self.inconsistent(f"{key} is {value}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """Return a constant from the metadata. Zero means unset, as it does to llama.cpp."""
        value = self.model.get(self.key(name), float, default)
        if not math.isfinite(value) or value < 0:
            raise self.inconsistent(f"{self.key(name)} is {value}")
        return value or default or 0.0

    def has(self, name: str) -> bool:
        return name in self.model.tensors

    def find(self, name: str) -> Tensor:
        if not self.has(name):
            raise self.inconsistent(f"it has no tensor {name}")
        return self.model.tensors[name]

    def tensor(self, name: str, *shape: int) -> Tensor:
        tensor = self.find(name)
        if _trimmed(tensor.shape) != _trimmed(shape) or 0 in shape:
            raise self.inconsistent(f"{name} has the shape {list(tensor.shape)} where {list(shape)} is expected")
        if tensor.type not in LAYOUTS:
            raise unsupported(f"{tensor.type} weights ({name})", f"Choose a file made of {', '.join(LAYOUTS)}")
        self._taken[name] = tensor
        return tensor

    def optional(self, name: str, *shape: int) -> Tensor | None:
        return self.tensor(name, *shape) if self.has(name) else None

    def linear(self, name: str, columns: int, rows: int) -> Linear:
        return Linear(self.tensor(f"{name}.weight", columns, rows), self.optional(f"{name}.bias", rows))

    def add(self, *operations: Operation) -> None:
        self.operations += operations

    def finish(self) -> Plan:
        # A tensor that nothing reads would mean silently wrong answers.
        for name in self.model.tensors:
            if name not in self._taken:
                raise unsupported(f"the tensor {name!r} in a {self.model.architecture} model")
        vectors = tuple(tensor for tensor in self._taken.values() if len(_trimmed(tensor.shape)) <= 1)
        return Plan(tuple(self.operations), self.logits, vectors, self.count("context_length"))


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop trailing ones, which some writers keep and others do not."""
    return _trimmed(shape[:-1]) if shape[-1:] == (1,) else shape
