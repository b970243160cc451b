"""Qwen 2 and 2.5, Qwen 3, and Qwen 3's mixtures of experts."""

from collections.abc import Callable

from rigtune.engine.architectures import blocks
from rigtune.engine.architectures.builder import Builder


def build_qwen2(b: Builder) -> None:
    _build(b, blocks.feed_forward, head_norms=False)


def build_qwen3(b: Builder) -> None:
    _build(b, blocks.feed_forward, head_norms=True)


def build_qwen3moe(b: Builder) -> None:
    _build(b, blocks.experts, head_norms=True)


def _build(b: Builder, feed_forward: Callable[[Builder, int], None], head_norms: bool) -> None:
    blocks.embedding(b)
    for layer in b.layers:
        blocks.attention(b, layer, split_halves=True, head_norms=head_norms)
        feed_forward(b, layer)
    blocks.output_head(b)
