"""Hands an architecture its constants and tensors, checked, and collects its operations."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from rigtune.engine.base.errors import InputError, UnsupportedModelError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.header import Array
from rigtune.engine.model.layouts import LAYOUTS, SUB_BLOCK_COLUMNS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Activation, Buffer, Linear
from rigtune.engine.plan.operations import Operation
from rigtune.engine.plan.tensor import Tensor

T = TypeVar("T")
# Keys that repeat what the tensors' shapes or other keys say, or that have no bearing on text.
_DESCRIPTIVE = re.compile(
    r"vocab_size|.*feed_forward_length|expert_shared_count|ssm\.inner_size|full_attention_interval|pooling_type"
    r"|attention\.((key|value)_length|head_count_kv|layer_norm_epsilon|indexer\..*)|ple\.image_token_id"
    r"|rope\.scaling\.(finetuned|factor|original_context_length)|n_deepstack_layers|tensor_data_layout"
    # Converters copy these from a model's configuration. llama.cpp leaves them unread, but for deepseek2's multiplier.
    r"|rope\.scaling\.yarn_(attn_factor|ext_factor|beta_fast|beta_slow|log_multiplier)"
)


def unsupported(what: str, remedy: str = "Choose another model") -> UnsupportedModelError:
    return UnsupportedModelError(f"The embedded engine does not support {what}. {remedy}.")


class Builder:
    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.operations: list[Operation] = []
        self._layer: int | None = None  # that is being built
        self._taken: set[str] = set()  # tensors and keys
        self._arrays: dict[str, list[int]] = {}
        self.width = self.count("embedding_length")
        self.residual = Buffer("residual", self.width)
        self.normalised = Buffer("normalised", self.width)
        self.last_result = self.normalised
        self.logits = Buffer("logits", self.find("token_embd.weight").rows)
        self.epsilon = self.number("attention.layer_norm_rms_epsilon")
        self._blocks = self.count("block_count")
        if self._blocks >= 2**32:  # llama.cpp counts them in 32 bits
            raise self.inconsistent(f"it claims {self._blocks} layers")
        self.layers = range(self._blocks - self.count("nextn_predict_layers", 0))  # the others only draft tokens
        if not self.option("attention.causal", bool, True):
            raise unsupported("attention that is not causal")

    def inconsistent(self, fault: str) -> InputError:
        return InputError(f"{self.model.paths[0]} is inconsistent: {fault}. Convert or download it again.")

    def key(self, name: str) -> str:
        """Return a name's key in the metadata, which thereby counts as read."""
        key = f"{self.model.architecture}.{name}"
        self._taken.add(key)
        return key

    def option(self, name: str, kind: type[T], default: T | None = None) -> T:
        return self.model.get(self.key(name), kind, default)

    def is_array(self, name: str) -> bool:
        return isinstance(self.model.metadata.get(self.key(name)), Array)

    def array(self, name: str, least: int = 0) -> list[int]:
        """An absent array is empty."""
        if (key := self.key(name)) not in self._arrays:
            self._arrays[key] = self.model.array(key, int) if key in self.model.metadata else []
        if len(self._arrays[key]) < least:
            raise self.inconsistent(f"{key} has no entry {least - 1}")
        return self._arrays[key]

    def count(self, name: str, default: int | None = None, layer: int = 0) -> int:
        """Return a size from the metadata, which gives either one for all layers or one for each."""
        value = self.array(name, layer + 1)[layer] if self.is_array(name) else self.option(name, int, default)
        if value < (0 if default == 0 else 1):
            raise self.inconsistent(f"{self.key(name)} is {value}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """Return a constant from the metadata. Zero means unset, as it does to llama.cpp."""
        value = self.option(name, float, default)
        if not math.isfinite(value) or value < 0:
            raise self.inconsistent(f"{self.key(name)} is {value}")
        return value or default or 0.0

    def whole_sub_blocks(self, what: str, columns: int) -> int:
        """For runs of columns that lie side by side in a row, with no padding between them."""
        if columns <= 0 or columns % SUB_BLOCK_COLUMNS:
            raise unsupported(f"{what} of {columns} columns, which is no multiple of {SUB_BLOCK_COLUMNS}")
        return columns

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
        self._taken.add(name)
        return tensor

    def optional(self, name: str, *shape: int) -> Tensor | None:
        return self.tensor(name, *shape) if self.has(name) else None

    def linear(self, name: str, columns: int, *rows: int, activation: Activation = Activation.NONE) -> Linear:
        """`rows` may go on with the number of experts."""
        return Linear(self.tensor(f"{name}.weight", columns, *rows), self.optional(f"{name}.bias", *rows), activation)

    def merged(self, name: str, parts: dict[str, int], columns: int, *experts: int) -> list[Linear]:
        """Return matrices by their names and rows, which the file holds either apart or one after another in `name`."""
        if not self.has(f"{name}.weight"):
            return [self.linear(part, columns, rows, *experts) for part, rows in parts.items()]
        return split(self.linear(name, columns, sum(parts.values()), *experts), list(parts.values()))

    def skip(self, *names: str) -> None:
        """For tensors that a file may hold and the model does not use."""
        self._taken.update(names)

    def each_layer(self) -> Iterator[int]:
        """Operations that are added in the body of this loop belong to its layer."""
        for layer in self.layers:
            self._layer = layer
            yield layer
        self._layer = None

    def add(self, *operations: Operation) -> None:
        self.operations += [replace(operation, layer=self._layer) for operation in operations]

    def plan(self) -> Plan:
        return Plan(tuple(self.operations), self.logits, self.count("context_length"), self.last_result)

    def finish(self) -> Plan:
        # A tensor or option that nothing reads would mean silently wrong answers.
        for name in self.model.tensors:
            block = re.match(r"blk\.(\d{1,9})\.", name)
            if name not in self._taken and not (block and len(self.layers) <= int(block[1]) < self._blocks):
                raise unsupported(f"the tensor {name!r} in a {self.model.architecture} model")
        plan = self.plan()
        for key, value in self.model.metadata.items():
            family, _, name = key.partition(".")
            if family == self.model.architecture and key not in self._taken and _matters(name, value):
                raise unsupported(f"the option {key!r}")
        if not plan.attentions:
            raise unsupported("a model without an attention layer")
        return plan


def split(merged: Linear, row_counts: Sequence[int]) -> list[Linear]:
    """Part a matrix whose rows take turns: so many of the first part, so many of the next, and over again."""
    bias = merged.bias
    if bias:  # seen as a column, so that its rows can be picked
        if bias.type != "F32":
            raise unsupported(f"{bias.type} values in the merged bias {bias.name}")
        bias = Tensor(bias.name, "F32", (1, *bias.shape), bias.path, bias.offset_bytes, bias.size_bytes)
    period = sum(row_counts)
    first = 0
    parts = []
    for count in row_counts:
        rows = range(first, first + count)
        parts.append(Linear(merged.weight.pick(period, rows), bias and bias.pick(period, rows)))
        first += count
    return parts


def _matters(name: str, value: Any) -> bool:
    return bool(any(value.read()) if isinstance(value, Array) else value) and not _DESCRIPTIVE.fullmatch(name)


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop trailing ones, which some writers keep and others do not."""
    return _trimmed(shape[:-1]) if shape[-1:] == (1,) else shape
