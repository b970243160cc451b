"""Turns a model's header into a plan. Each architecture is a short file that composes the shared blocks."""

from collections.abc import Callable

from rigtune.engine.architectures import granite, llama, qwen
from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan import Plan

ARCHITECTURES: dict[str, Callable[[Builder], None]] = {
    "llama": llama.build,
    "qwen2": qwen.build_qwen2,
    "qwen3": qwen.build_qwen3,
    "qwen3moe": qwen.build_qwen3moe,
    "granitemoe": granite.build,
}


def build_plan(model: ModelFile) -> Plan:
    """Return the plan, or raise an InputError that names what stands in the way."""
    if model.architecture not in ARCHITECTURES:
        raise unsupported(f"the architecture {model.architecture!r}", f"Choose a model of {', '.join(ARCHITECTURES)}")
    builder = Builder(model)
    ARCHITECTURES[model.architecture](builder)
    return builder.finish()
