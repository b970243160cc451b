"""Qwen3-Next, Qwen 3.5 and their successors: delta nets, with gated attention in every few layers."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import Form, attention
from rigtune.engine.architectures.blocks.delta_net import delta_net, is_recurrent
from rigtune.engine.architectures.blocks.feed_forward import experts, feed_forward
from rigtune.engine.architectures.builder import Builder

ATTENTION = Form(norms="head", gated=True, interleaved_sections=True)


def build(b: Builder) -> None:
    trunk.embedding(b)
    for layer in b.each_layer():
        block(b, layer, is_recurrent(b, layer))
    trunk.norm(b, "output_norm")
    trunk.output_head(b)


def block(b: Builder, layer: int, recurrent: bool = False) -> None:
    trunk.norm(b, f"blk.{layer}.attn_norm")
    if recurrent:
        delta_net(b, layer, trunk.residual(b), neighbours_share_keys=b.model.architecture == "qwen3next")
    else:
        attention(b, layer, trunk.residual(b), ATTENTION)
    trunk.norm(b, f"blk.{layer}.post_attention_norm")
    if b.count("expert_count", 0):
        experts(b, layer, trunk.residual(b))
    else:
        feed_forward(b, layer, trunk.residual(b))
