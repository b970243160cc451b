"""Qwen3.8-Flash-Next: Qwen 3.5's blocks over several residual streams, with sparse attention and an n-gram table."""

from dataclasses import replace

from rigtune.engine.architectures import prediction_layer
from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import attention
from rigtune.engine.architectures.blocks.delta_net import delta_net, is_recurrent
from rigtune.engine.architectures.blocks.feed_forward import experts
from rigtune.engine.architectures.builder import Builder
from rigtune.engine.architectures.qwen35 import ATTENTION
from rigtune.engine.plan.operands import Activation, Buffer
from rigtune.engine.plan.operations import Agreement, Convolve, EmbedNgrams, Multiply, Project, Scatter


def build(b: Builder) -> None:
    count = _widen_residual(b)
    trunk.embedding(b)
    for layer in b.each_layer():
        if layer in b.array("ple.layers"):
            _add_ngrams(b, f"blk.{layer}.ple", count)
        _block(b, layer, count, is_recurrent(b, layer))
    _mix(b, "output_hc", count, None)
    trunk.output_head(b)


def build_prediction_layer(b: Builder) -> None:
    count = _widen_residual(b)
    prediction_layer.take_input(b)
    for layer in b.each_layer():
        _block(b, layer, count, recurrent=False)
    _mix(b, f"{prediction_layer.prefix(b)}.hc_head", count, None)
    prediction_layer.give_output(b)


def _widen_residual(b: Builder) -> int:
    """Return the number of streams."""
    count = b.count("hyper_connection.count")
    b.residual = Buffer("residual", count * b.whole_sub_blocks("a stream", b.width))
    b.last_result = b.residual
    return count


def _block(b: Builder, layer: int, count: int, recurrent: bool) -> None:
    branch = trunk.branch(b)
    shares = Buffer("stream shares", count)
    join = Scatter(branch.buffer, shares, b.residual, scale=2.0)
    _mix(b, f"blk.{layer}.hc_attn", count, shares)
    if recurrent:
        delta_net(b, layer, branch, gating=Activation.SIGMOID)
    else:
        if not (block := b.count("attention.compress_ratios", 0, layer)):
            b.skip(*(f"blk.{layer}.indexer.{x}_{part}.weight" for x in "qk" for part in ("proj", "norm")))
        attention(b, layer, branch, ATTENTION, block)
    b.add(join)
    _mix(b, f"blk.{layer}.hc_ffn", count, shares)
    experts(b, layer, branch)
    b.add(join)


def _mix(b: Builder, prefix: str, count: int, shares: Buffer | None) -> None:
    """Blend the streams into a block's input, and work out each one's share of its result."""
    wide = b.residual.columns
    low = Buffer("low rank", b.count("hyper_connection.low_rank"))
    streams = Buffer("normal streams", wide)
    gates = Buffer("stream gates", wide)
    rows = {f"{prefix}_down": low.columns}
    if shares:
        rows[f"{prefix}_inject"] = count
    down, *inject = b.merged(f"{prefix}_down_inject", rows, wide)
    parts = [(replace(down, activation=Activation.SILU), low)]
    if shares:
        parts.append((replace(inject[0], activation=Activation.SIGMOID), shares))
    up = b.linear(f"{prefix}_up", low.columns, wide, activation=Activation.SIGMOID)
    b.add(
        trunk.normalising(b, f"{prefix}_norm", b.residual, streams, count),
        Project("stream mixing", streams, tuple(parts), scale=1 / count),
        Project("stream mixing", low, ((up, gates),)),
        Multiply(streams, gates, b.normalised),
    )


def _add_ngrams(b: Builder, prefix: str, count: int) -> None:
    longest = b.count("ple.ngram_size")
    columns = b.count("embedding_length_per_layer_input")
    heads = (longest - 1) * b.count("ple.heads_per_ngram")
    table_rows = b.find("per_layer_token_embd.weight").rows
    starts = b.array("ple.head_offsets", heads)
    sizes = b.array("ple.head_vocab_sizes", heads)
    head_rows = tuple(range(starts[head], starts[head] + sizes[head]) for head in range(heads))
    if not head_rows or not all(0 <= rows.start < rows.stop <= table_rows for rows in head_rows):
        raise b.inconsistent(f"its n-gram heads do not lie within the table's {table_rows} rows")
    table = b.tensor("per_layer_token_embd.weight", columns, table_rows)
    multipliers = tuple(b.array("ple.layer_multipliers", longest)[:longest])
    looked_up = Buffer("n-grams", heads * columns)
    value = Buffer("n-gram value", b.width)
    gates = Buffer("fit", count)
    raw = Buffer("n-gram raw key", b.residual.columns)
    key = Buffer("n-gram key", b.residual.columns)
    query = Buffer("n-gram query", b.residual.columns)
    gated = Buffer("n-gram gated", b.residual.columns)
    normal = Buffer("n-gram normal", b.residual.columns)
    to_key = b.linear(f"{prefix}_key", looked_up.columns, raw.columns)
    to_value = b.linear(f"{prefix}_value", looked_up.columns, value.columns)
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
