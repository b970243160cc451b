"""DeepSeek V2, V3 and R1, and the models that are stored as them, such as Kimi K2 and GLM-4.7-Flash."""

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.feed_forward import SIGMOID, Mixture, experts, feed_forward
from rigtune.engine.architectures.blocks.latent_attention import latent_attention
from rigtune.engine.architectures.builder import Builder

_GLM_VOCABULARY = 154_880  # its first files do not name their gating


def build(b: Builder) -> None:
    trunk.embedding(b)
    for layer in b.each_layer():
        block(b, layer)
    trunk.norm(b, "output_norm")
    trunk.output_head(b)


def block(b: Builder, layer: int) -> None:
    mixture = Mixture(SIGMOID, normalise=False) if b.logits.columns == _GLM_VOCABULARY else Mixture(normalise=False)
    trunk.norm(b, f"blk.{layer}.attn_norm")
    latent_attention(b, layer, trunk.residual(b))
    trunk.norm(b, f"blk.{layer}.ffn_norm")
    if layer < b.count("leading_dense_block_count", 0):
        feed_forward(b, layer, trunk.residual(b))
    else:
        experts(b, layer, trunk.residual(b), mixture)
