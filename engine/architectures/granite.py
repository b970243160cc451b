"""Granite's mixtures of experts: Llama's layers, with a scale on every branch."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import Form, attention
from rigtune.engine.architectures.blocks.feed_forward import experts
from rigtune.engine.architectures.builder import Builder


def build(b: Builder) -> None:
    into = trunk.residual(b, b.number("residual_scale", 1.0))
    trunk.embedding(b, b.number("embedding_scale", 1.0))
    for layer in b.each_layer():
        trunk.norm(b, f"blk.{layer}.attn_norm")
        attention(b, layer, into, Form(split_halves=False))
        trunk.norm(b, f"blk.{layer}.ffn_norm")
        experts(b, layer, into)
    trunk.norm(b, "output_norm")
    trunk.output_head(b, 1 / b.number("logit_scale", 1.0))
