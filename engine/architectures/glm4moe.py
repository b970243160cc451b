"""GLM-4.5, 4.6 and 4.7."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import Form, attention
from rigtune.engine.architectures.blocks.feed_forward import SIGMOID, Mixture, experts, feed_forward
from rigtune.engine.architectures.builder import Builder


def build(b: Builder) -> None:
    trunk.embedding(b)
    for layer in b.each_layer():
        block(b, layer)
    trunk.norm(b, "output_norm")
    trunk.output_head(b)


def block(b: Builder, layer: int) -> None:
    trunk.norm(b, f"blk.{layer}.attn_norm")
    attention(b, layer, trunk.residual(b), Form(norms="head" if b.has("blk.0.attn_q_norm.weight") else None))
    trunk.norm(b, f"blk.{layer}.post_attention_norm")
    if layer < b.count("leading_dense_block_count", 0):
        feed_forward(b, layer, trunk.residual(b))
    else:
        experts(b, layer, trunk.residual(b), Mixture(SIGMOID, normalise=False))
