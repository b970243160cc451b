"""Qwen3.8-Flash-Next: Qwen 3.5's blocks over several residual streams, with sparse attention and an n-gram table."""

from dataclasses import replace

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import attention
from rigtune.engine.architectures.blocks.delta_net import delta_net, is_recurrent
from rigtune.engine.architectures.blocks.feed_forward import experts
from rigtune.engine.architectures.builder import Builder
from rigtune.engine.architectures.qwen35 import ATTENTION
from rigtune.engine.plan.operations import (
    Activation,
    Agreement,
    Buffer,
    Convolve,
    EmbedNgrams,
    Multiply,
    Project,
    Scatter,
)


def build(b: Builder) -> None:
    count = b.count("hyper_connection.count")
    b.residual, branch = Buffer("residual", count * b.whole_steps("a stream", b.width)), trunk.branch(b)
    shares = Buffer("stream shares", count)
    join = Scatter(branch.buffer, shares, b.residual, scale=2.0)
    trunk.embedding(b)
    for layer in b.layers:
        if layer in b.array("ple.layers"):
            _add_ngrams(b, f"blk.{layer}.ple", count)
        _mix(b, f"blk.{layer}.hc_attn", count, shares)
        if is_recurrent(b, layer):
            delta_net(b, layer, branch, gating=Activation.SIGMOID)
        else:
            if not (block := b.count("attention.compress_ratios", 0, layer)):
                b.skip(*(f"blk.{layer}.indexer.{x}_{part}.weight" for x in "qk" for part in ("proj", "norm")))
            attention(b, layer, branch, ATTENTION, block)
        b.add(join)
        _mix(b, f"blk.{layer}.hc_ffn", count, shares)
        experts(b, layer, branch)
        b.add(join)
    _mix(b, "output_hc", count, None)
    trunk.output_head(b)


def _mix(b: Builder, prefix: str, count: int, shares: Buffer | None) -> None:
    """Blend the streams into a block's input, and work out each one's share of its result."""
    wide, low = b.residual.columns, Buffer("low rank", b.count("hyper_connection.low_rank"))
    streams, gates = Buffer("normal streams", wide), Buffer("stream gates", wide)
    rows = {f"{prefix}_down": low.columns} | ({f"{prefix}_inject": count} if shares else {})
    down, *inject = b.merged(f"{prefix}_down_inject", rows, wide)
    parts = [(replace(down, activation=Activation.SILU), low)]
    parts += [(replace(inject[0], activation=Activation.SIGMOID), shares)] if shares else []
    up = b.linear(f"{prefix}_up", low.columns, wide, activation=Activation.SIGMOID)
    b.add(
        trunk.normalising(b, f"{prefix}_norm", b.residual, streams, count),
        Project("stream mixing", streams, tuple(parts), scale=1 / count),
        Project("stream mixing", low, ((up, gates),)),
        Multiply(streams, gates, b.normalised),
    )


def _add_ngrams(b: Builder, prefix: str, count: int) -> None:
    longest, columns = b.count("ple.ngram_size"), b.count("embedding_length_per_layer_input")
    heads, table_rows = (longest - 1) * b.count("ple.heads_per_ngram"), b.find("per_layer_token_embd.weight").rows
    starts, sizes = b.array("ple.head_offsets", heads), b.array("ple.head_vocab_sizes", heads)
    head_rows = tuple(range(starts[head], starts[head] + sizes[head]) for head in range(heads))
    if not head_rows or not all(0 <= rows.start < rows.stop <= table_rows for rows in head_rows):
        raise b.inconsistent(f"its n-gram heads do not lie within the table's {table_rows} rows")
    table = b.tensor("per_layer_token_embd.weight", columns, table_rows)
    multipliers = tuple(b.array("ple.layer_multipliers", longest)[:longest])
    looked_up, value, gates = Buffer("n-grams", heads * columns), Buffer("n-gram value", b.width), Buffer("fit", count)
    raw, key, query, gated, normal = (
        Buffer(f"n-gram {name}", b.residual.columns) for name in ("raw key", "key", "query", "gated", "normal")
    )
    to_key, to_value = (
        b.linear(f"{prefix}_{x}", looked_up.columns, out.columns) for x, out in (("key", raw), ("value", value))
    )
    filter = b.tensor(f"{prefix}_conv1d.weight", b.count("ple.conv_kernel"), normal.columns)
    scale = b.optional("per_layer_token_embd.scale", 1)
    b.add(
        EmbedNgrams(table, looked_up, multipliers, head_rows, b.option("ple.eos_token_id", int), scale),
        Project("n-gram key, value", looked_up, ((to_key, raw), (to_value, value))),
        trunk.normalising(b, f"{prefix}_norm_key", raw, key, count),
        trunk.normalising(b, f"{prefix}_norm_query", b.residual, query, count),
        Agreement(key, query, gates),
        Scatter(value, gates, gated, accumulate=False),
        trunk.normalising(b, f"{prefix}_norm_conv", gated, normal, count),
        Convolve(normal, filter, b.residual, dilation=longest, accumulate=True),
        Scatter(value, gates, b.residual),
    )
