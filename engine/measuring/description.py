"""What `inspect` says of a model, from its header alone."""

from collections import Counter
from typing import Any

import msgspec

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import InputError
from rigtune.engine.measuring.speeds import Description
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, kv_bytes
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.text.chat import TEMPLATE_KEY


def describe(model: ModelFile) -> Description:
    def optional(key: str, kind: type) -> Any:
        value = model.metadata.get(key)
        return value if isinstance(value, kind) else None

    experts, used = (optional(f"{model.architecture}.{key}", int) for key in ("expert_count", "expert_used_count"))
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
    return msgspec.structs.replace(
        description,
        embedded_support=True,
        active_bytes_per_token=plan.active_bytes_per_token,
        active_bytes_source="counted from the engine's plan",
        memory_bytes=sum(repacked_bytes(matrix) for _, matrix in plan.products()),
        kv_bytes_per_token=(kv_bytes(plan, 2 * CHUNK_POSITIONS, 1) - kv_bytes(plan, CHUNK_POSITIONS, 1))
        // CHUNK_POSITIONS,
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
