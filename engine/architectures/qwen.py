"""Qwen 2 and 2.5, Qwen 3, and Qwen 3's mixtures of experts."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import Form, attention
from rigtune.engine.architectures.blocks.feed_forward import experts, feed_forward
from rigtune.engine.architectures.builder import Builder


def build(b: Builder) -> None:
    trunk.embedding(b)
    for layer in b.each_layer():
        trunk.norm(b, f"blk.{layer}.attn_norm")
        attention(b, layer, trunk.residual(b), Form(norms=None if b.model.architecture == "qwen2" else "head"))
        trunk.norm(b, f"blk.{layer}.ffn_norm")
        if b.count("expert_count", 0):
            experts(b, layer, trunk.residual(b))
        else:
            feed_forward(b, layer, trunk.residual(b))
    trunk.norm(b, "output_norm")
    trunk.output_head(b)
