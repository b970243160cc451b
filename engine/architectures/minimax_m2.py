"""MiniMax-M2, which normalises queries and keys over all their heads together."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import Form, attention
from rigtune.engine.architectures.blocks.feed_forward import SIGMOID, Mixture, experts
from rigtune.engine.architectures.builder import Builder


def build(b: Builder) -> None:
    trunk.embedding(b)
    for layer in b.each_layer():
        trunk.norm(b, f"blk.{layer}.attn_norm")
        attention(b, layer, trunk.residual(b), Form(norms="row"))
        trunk.norm(b, f"blk.{layer}.ffn_norm")
        experts(b, layer, trunk.residual(b), Mixture(SIGMOID))
    trunk.norm(b, "output_norm")
    trunk.output_head(b)
