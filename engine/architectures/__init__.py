"""Turns a model's header into a plan. Each architecture is a short file that composes the shared blocks."""

from collections.abc import Callable
from functools import partial

from rigtune.engine.architectures import (
    deepseek2,
    gemma4,
    glm4moe,
    gpt_oss,
    granite,
    llama,
    minimax_m2,
    prediction_layer,
    qwen,
    qwen4exp,
    qwen35,
)
from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.base.errors import InputError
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
_PREDICTION_LAYERS: dict[str, Callable[[Builder], None]] = {
    "qwen3next": partial(prediction_layer.build, block=qwen35.block),
    "qwen35": partial(prediction_layer.build, block=qwen35.block),
    "qwen35moe": partial(prediction_layer.build, block=qwen35.block),
    "qwen4exp": qwen4exp.build_prediction_layer,
    "deepseek2": partial(prediction_layer.build, block=deepseek2.block),
    "glm4moe": partial(prediction_layer.build, block=glm4moe.block),
}


def build_plan(model: ModelFile) -> Plan:
    """Return the plan, or raise an InputError that names what stands in the way."""
    if model.architecture not in ARCHITECTURES:
        raise unsupported(f"the architecture {model.architecture!r}", f"Choose a model of {', '.join(ARCHITECTURES)}")
    builder = Builder(model)
    ARCHITECTURES[model.architecture](builder)
    return builder.finish()


def has_prediction_layer(model: ModelFile) -> bool:
    """Converters often leave its tensors out, and keep its count."""
    return f"blk.{len(Builder(model).layers)}.nextn.eh_proj.weight" in model.tensors


def build_prediction_plan(model: ModelFile) -> Plan:
    """The first prediction layer alone, as a model of its own."""
    remedy = "Use --speculate lookup, or --draft with a small model"
    if not has_prediction_layer(model):
        raise InputError(f"{model.paths[0].name} holds no prediction layer, which --speculate mtp needs. {remedy}.")
    if model.architecture not in _PREDICTION_LAYERS:
        raise unsupported(f"the prediction layer of a {model.architecture} model", remedy)
    builder = Builder(model)
    builder.layers = range(len(builder.layers), len(builder.layers) + 1)
    _PREDICTION_LAYERS[model.architecture](builder)
    return builder.plan()
