"""Llama 1 to 3, and the models that are stored as it: Mistral, Mixtral, SmolLM."""

from rigtune.engine.architectures import blocks
from rigtune.engine.architectures.builder import Builder


def build(b: Builder) -> None:
    feed_forward = blocks.experts if b.count("expert_count", 0) else blocks.feed_forward
    blocks.embedding(b)
    for layer in b.layers:
        blocks.attention(b, layer, split_halves=False)
        feed_forward(b, layer)
    blocks.output_head(b)
