"""OpenAI's gpt-oss: attention with sinks, a short window in every other layer, and clamped experts."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import Form, attention, window_of
from rigtune.engine.architectures.blocks.feed_forward import Mixture, experts
from rigtune.engine.architectures.builder import Builder
from rigtune.engine.plan.operands import Activation

_EXPERTS = Mixture(gate=Activation.CAPPED_SWISH, up=Activation.CLAMPED_PLUS_ONE, limit=7.0)


def build(b: Builder) -> None:
    trunk.embedding(b)
    for layer in b.each_layer():
        trunk.norm(b, f"blk.{layer}.attn_norm")
        attention(b, layer, trunk.residual(b), Form(sinks=True, window=window_of(b, layer, period=2)))
        trunk.norm(b, f"blk.{layer}.post_attention_norm")
        experts(b, layer, trunk.residual(b), _EXPERTS)
    trunk.norm(b, "output_norm")
    trunk.output_head(b)
