"""Granite's mixtures of experts: Llama's layers, with a scale on every branch."""

from rigtune.engine.architectures import blocks
from rigtune.engine.architectures.builder import Builder


def build(b: Builder) -> None:
    residual_scale = b.number("residual_scale", 1.0)
    blocks.embedding(b, b.number("embedding_scale", 1.0))
    for layer in b.layers:
        blocks.attention(b, layer, split_halves=False, residual_scale=residual_scale)
        blocks.experts(b, layer, residual_scale)
    blocks.output_head(b, 1 / b.number("logit_scale", 1.0))
