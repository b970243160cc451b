"""Turns a model's header into a plan. Each architecture is a short file that composes the shared blocks."""

from collections.abc import Callable

from rigtune.engine.architectures import (
    deepseek2,
    gemma4,
    glm4moe,
    gpt_oss,
    granite,
    llama,
    minimax_m2,
    qwen,
    qwen4exp,
    qwen35,
)
from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan.forward_pass import Plan

ARCHITECTURES: dict[str, Callable[[Builder], None]] = {
    "llama": llama.build,
    "qwen2": qwen.build,
    "qwen3": qwen.build,
    "qwen3moe": qwen.build,
    "qwen3next": qwen35.build,
    "qwen35": qwen35.build,
    "qwen35moe": qwen35.build,
    "qwen4exp": qwen4exp.build,
    "gpt-oss": gpt_oss.build,
    "deepseek2": deepseek2.build,
    "glm4moe": glm4moe.build,
    "minimax-m2": minimax_m2.build,
    "gemma4": gemma4.build,
    "granitemoe": granite.build,
}


def build_plan(model: ModelFile) -> Plan:
    """Return the plan, or raise an InputError that names what stands in the way."""
    if model.architecture not in ARCHITECTURES:
        raise unsupported(f"the architecture {model.architecture!r}", f"Choose a model of {', '.join(ARCHITECTURES)}")
    builder = Builder(model)
    ARCHITECTURES[model.architecture](builder)
    return builder.finish()
