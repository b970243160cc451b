"""Grouped-query attention, in the forms that architectures give it."""

from dataclasses import dataclass, replace
from typing import Literal

from rigtune.engine.architectures.blocks.rope import read_rope
from rigtune.engine.architectures.blocks.trunk import Destination, normalising
from rigtune.engine.architectures.builder import Builder, split
from rigtune.engine.plan.operands import Activation, Buffer, Linear, Rope, Sparsity
from rigtune.engine.plan.operations import Attention, Index, Project


@dataclass(frozen=True)
class Form:
    split_halves: bool = True
    norms: Literal["head", "row"] | None = None  # of queries and keys
    gated: bool = False  # each query head is followed by a gate for its result
    sinks: bool = False
    window: int = 0
    interleaved_sections: bool = False


def head_counts(b: Builder, layer: int) -> tuple[int, int]:
    heads = b.count("attention.head_count", layer=layer)
    kv_heads = b.count("attention.head_count_kv", heads, layer)
    if heads % kv_heads:
        raise b.inconsistent(f"{heads} heads cannot share {kv_heads} KV heads")
    return heads, kv_heads


def window_of(b: Builder, layer: int, period: int | None = None) -> int:
    """Where the file gives a period, its last layer sees everything."""
    pattern = "attention.sliding_window_pattern"
    slides = b.count(pattern, 0, layer) if b.is_array(pattern) else (layer + 1) % b.count(pattern, period)
    window = b.count("attention.sliding_window")
    return window if slides else 0


def attention(b: Builder, layer: int, into: Destination, form: Form, indexed_block: int = 0) -> None:
    """With `indexed_block`, an indexer makes it sparse in blocks of so many positions."""
    prefix = f"blk.{layer}.attn"
    heads, kv_heads = head_counts(b, layer)
    key_columns = b.count("attention.key_length", b.width // heads)
    value_columns = b.count("attention.value_length", b.width // heads)
    query = Buffer("q", heads * key_columns)
    key = Buffer("k", kv_heads * key_columns)
    value = Buffer("v", kv_heads * value_columns)
    attended = Buffer("attended", heads * value_columns)
    gate = Buffer("attention gate", attended.columns) if form.gated else None

    query_rows = query.columns + (gate.columns if gate else 0)
    rows = {f"{prefix}_q": query_rows, f"{prefix}_k": key.columns, f"{prefix}_v": value.columns}
    to_query, to_key, to_value = b.merged(f"{prefix}_qkv", rows, b.width)
    if gate:
        to_query, to_gate = _split_gate(b, prefix, to_query, heads, key_columns, value_columns)
        parts = [(to_query, query), (replace(to_gate, activation=Activation.SIGMOID), gate)]
    else:
        parts = [(to_query, query)]
    parts += [(to_key, key), (to_value, value)]

    rope = read_rope(b, key_columns, form.split_halves, interleaved_sections=form.interleaved_sections)
    sparsity = None
    if indexed_block:
        index, index_parts = _index(b, layer, rope, indexed_block)
        b.add(Project("query, key, value", b.normalised, (*parts, *index_parts)), index)
        sparsity = index.sparsity
    else:
        b.add(Project("query, key, value", b.normalised, tuple(parts)))

    if form.norms == "row":
        query = _normalised_row(b, f"{prefix}_q_norm", query)
        key = _normalised_row(b, f"{prefix}_k_norm", key)
    has_head_norms = form.norms == "head"
    attend = Attention(
        query=query,
        key=key,
        value=value,
        out=attended,
        heads=heads,
        kv_heads=kv_heads,
        rope=rope,
        scale=b.number("attention.scale", key_columns**-0.5),
        epsilon=b.epsilon,
        query_norm=b.tensor(f"{prefix}_q_norm.weight", key_columns) if has_head_norms else None,
        key_norm=b.tensor(f"{prefix}_k_norm.weight", key_columns) if has_head_norms else None,
        gate=gate,
        sinks=b.tensor(f"{prefix}_sinks.weight", heads) if form.sinks else None,
        window=form.window,
        sparsity=sparsity,
    )
    b.add(attend)
    output(b, layer, attended, into)


def output(b: Builder, layer: int, attended: Buffer, into: Destination) -> None:
    b.add(into.project("attention output", attended, b.linear(f"blk.{layer}.attn_output", attended.columns, b.width)))


def _normalised_row(b: Builder, norm: str, source: Buffer) -> Buffer:
    out = Buffer(f"normal {source.name}", source.columns)
    b.add(normalising(b, norm, source, out))
    return out


def _split_gate(
    b: Builder, prefix: str, both: Linear, heads: int, key_columns: int, value_columns: int
) -> list[Linear]:
    """Return the queries' matrix and the gates', whose rows take turns, a head at a time."""
    if not both.weight.picks:
        return split(both, (key_columns, value_columns))
    merged = b.find(f"{prefix}_qkv.weight")
    if b.has(f"{prefix}_qkv.bias") or key_columns != value_columns:
        raise b.inconsistent(f"{merged.name} has a gate, and a bias or values unlike its keys")
    runs = [range(run * key_columns, (run + 1) * key_columns) for run in range(2 * heads)]
    return [Linear(merged.pick(merged.rows, *runs[turn::2])) for turn in range(2)]


def _index(b: Builder, layer: int, rope: Rope, block: int) -> tuple[Index, list[tuple[Linear, Buffer]]]:
    """Return it with the projections that feed it."""
    prefix = f"blk.{layer}.indexer"
    columns = b.count("attention.indexer.key_length")
    query = Buffer("index q", b.count("attention.indexer.head_count") * columns)
    key = Buffer("index k", columns)
    budget = b.count("attention.indexer.top_k")
    if budget % block or 2 * len(rope.radians_per_position) > columns:
        raise b.inconsistent(f"its indexer cannot keep {budget} positions in blocks of {block}, of {columns} columns")
    index = Index(
        query=query,
        key=key,
        query_norm=b.tensor(f"{prefix}.q_norm.weight", columns),
        key_norm=b.tensor(f"{prefix}.k_norm.weight", columns),
        rope=rope,
        sparsity=Sparsity(block, budget // block),
        epsilon=b.epsilon,
    )
    to_query = b.linear(f"{prefix}.q_proj", b.width, query.columns)
    to_key = b.linear(f"{prefix}.k_proj", b.width, key.columns)
    return index, [(to_query, query), (to_key, key)]
