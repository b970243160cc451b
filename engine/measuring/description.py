"""What `inspect` says of a model, from its header alone."""

from collections import Counter
from typing import Any

import msgspec

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.units import format_bytes
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, kv_bytes
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.text.chat import TEMPLATE_KEY


class Description(msgspec.Struct, kw_only=True):
    """What a model's header says."""

    name: str
    architecture: str
    synthetic: bool
    files: list[str]
    layers: int | None
    experts: int | None
    experts_used: int | None
    trained_context: int | None
    tokenizer: str | None
    chat_template: bool
    tensor_count: int
    tensor_bytes: int
    bytes_by_type: dict[str, int]
    active_bytes_per_token: int
    active_bytes_source: str
    embedded_support: bool
    unsupported_reason: str | None = None
    memory_bytes: int | None = None  # one copy of the repacked weights
    kv_bytes_per_token: int | None = None

    def sentence(self) -> str:
        experts = f", {self.experts_used} of {self.experts} experts used" if self.experts else ""
        return (
            f"{self.name}{' (synthetic)' if self.synthetic else ''}: {self.architecture}{experts}. "
            f"{format_bytes(self.tensor_bytes)}, of which a token reads {format_bytes(self.active_bytes_per_token)}."
        )

    def rows(self) -> list[tuple[str, str]]:
        types = ", ".join(f"{name} {format_bytes(size)}" for name, size in self.bytes_by_type.items())
        rows = {
            "Name": self.name + (" (synthetic: random weights)" if self.synthetic else ""),
            "Architecture": self.architecture,
            "Shards": len(self.files) if len(self.files) > 1 else None,
            "Layers": self.layers,
            "Experts": self.experts and f"{self.experts}, {self.experts_used} used per token",
            "Trained context": self.trained_context,
            "Tokenizer": self.tokenizer
            and f"{self.tokenizer}, {'with a' if self.chat_template else 'no'} chat template",
            "Tensors": f"{self.tensor_count}, {format_bytes(self.tensor_bytes)}" + (f" ({types})" if types else ""),
            "Read per token": f"{format_bytes(self.active_bytes_per_token)}, {self.active_bytes_source}",
            "Weights in memory": self.memory_bytes and format_bytes(self.memory_bytes),
            "KV cache per token": self.kv_bytes_per_token and format_bytes(self.kv_bytes_per_token),
            "Embedded engine": self.unsupported_reason or "supported",
        }
        return [(label, str(value)) for label, value in rows.items() if value]


def describe(model: ModelFile) -> Description:
    def optional(key: str, kind: type) -> Any:
        value = model.metadata.get(key)
        return value if isinstance(value, kind) else None

    experts = optional(f"{model.architecture}.expert_count", int)
    used = optional(f"{model.architecture}.expert_used_count", int)
    by_type: Counter[str] = Counter()
    for tensor in model.tensors.values():
        by_type[tensor.type] += tensor.size_bytes
    description = Description(
        name=model.name,
        architecture=model.architecture,
        synthetic=model.synthetic,
        files=[str(path) for path in model.paths],
        layers=optional(f"{model.architecture}.block_count", int),
        experts=experts,
        experts_used=used,
        trained_context=optional(f"{model.architecture}.context_length", int),
        tokenizer=optional("tokenizer.ggml.model", str),
        chat_template=TEMPLATE_KEY in model.metadata,
        tensor_count=len(model.tensors),
        tensor_bytes=model.tensor_bytes,
        bytes_by_type=dict(by_type.most_common()),
        active_bytes_per_token=_active_bytes_by_name(model, used / experts if experts and used else 1.0),
        active_bytes_source="estimated from tensor names",
        embedded_support=False,
    )
    try:
        plan = build_plan(model)
    except InputError as error:
        return msgspec.structs.replace(description, unsupported_reason=str(error))
    chunk_bytes = kv_bytes(plan, 2 * CHUNK_POSITIONS, 1) - kv_bytes(plan, CHUNK_POSITIONS, 1)
    return msgspec.structs.replace(
        description,
        embedded_support=True,
        active_bytes_per_token=plan.active_bytes_per_token,
        active_bytes_source="counted from the engine's plan",
        memory_bytes=sum(repacked_bytes(matrix) for _, matrix in plan.products()),
        kv_bytes_per_token=chunk_bytes // CHUNK_POSITIONS,
    )


def _active_bytes_by_name(model: ModelFile, expert_share: float) -> int:
    total = 0.0
    for name, tensor in model.tensors.items():
        doubles_as_output = name == "token_embd.weight" and "output.weight" not in model.tensors
        if "token_embd" in name and not doubles_as_output:
            total += tensor.size_bytes / max(1, tensor.rows)
        else:
            total += tensor.size_bytes * (expert_share if "_exps" in name else 1)
    return round(total)
