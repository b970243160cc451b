"""Grouped-query attention, in the forms that architectures give it."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from rigtune.engine.architectures.blocks.rope import read_rope
from rigtune.engine.architectures.blocks.trunk import Outlet, normalising
from rigtune.engine.architectures.builder import Builder, split
from rigtune.engine.plan.operations import Activation, Attention, Buffer, Index, Linear, Project, Rope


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
    return b.count("attention.sliding_window") * bool(slides)


def attention(b: Builder, layer: int, into: Outlet, form: Form, indexed_block: int = 0) -> None:
    prefix, (heads, kv_heads) = f"blk.{layer}.attn", head_counts(b, layer)
    key_columns = b.count("attention.key_length", b.width // heads)
    value_columns = b.count("attention.value_length", b.width // heads)
    query, key = Buffer("q", heads * key_columns), Buffer("k", kv_heads * key_columns)
    value, attended = Buffer("v", kv_heads * value_columns), Buffer("attended", heads * value_columns)
    gate = Buffer("attention gate", attended.columns) if form.gated else None
    rows = {"q": query.columns + (gate.columns if gate else 0), "k": key.columns, "v": value.columns}
    linears = b.merged(f"{prefix}_qkv", {f"{prefix}_{name}": count for name, count in rows.items()}, b.width)
    parts = list(zip(linears, (query, key, value), strict=True))
    if gate:
        if linears[0].weight.picks:
            parts[0:1] = _gated_queries_of_merged(b, prefix, heads, key_columns, query, gate)
        else:
            parts[0:1] = zip(split(linears[0], (key_columns, value_columns)), (query, gate), strict=True)
        parts[1] = replace(parts[1][0], activation=Activation.SIGMOID), gate
    rope = read_rope(b, key_columns, form.split_halves, interleaved_sections=form.interleaved_sections)
    index, index_parts = _index(b, layer, rope, indexed_block) if indexed_block else (None, [])
    b.add(Project("query, key, value", b.normalised, (*parts, *index_parts)), *([index] if index else []))

    norms: dict[str, Any] = {}
    if form.norms == "head":
        norms = {f"{n}_norm": b.tensor(f"{prefix}_{n[0]}_norm.weight", key_columns) for n in ("query", "key")}
    elif form.norms == "row":
        steps = [
            normalising(b, f"{prefix}_{x.name}_norm", x, Buffer(f"normal {x.name}", x.columns)) for x in (query, key)
        ]
        b.add(*steps)
        query, key = (step.out for step in steps)
    scale = b.number("attention.scale", key_columns**-0.5)
    sinks = b.tensor(f"{prefix}_sinks.weight", heads) if form.sinks else None
    plain = Attention(layer, query, key, value, attended, heads, kv_heads, rope, scale, b.epsilon, **norms)
    b.add(replace(plain, gate=gate, sinks=sinks, window=form.window, index=index))
    output(b, layer, attended, into)


def output(b: Builder, layer: int, attended: Buffer, into: Outlet) -> None:
    b.add(into.project("attention output", attended, b.linear(f"blk.{layer}.attn_output", attended.columns, b.width)))


def _gated_queries_of_merged(
    b: Builder, prefix: str, heads: int, columns: int, query: Buffer, gate: Buffer
) -> list[tuple[Linear, Buffer]]:
    merged = b.find(f"{prefix}_qkv.weight")
    if b.has(f"{prefix}_qkv.bias") or query.columns != gate.columns:
        raise b.inconsistent(f"{merged.name} has a gate, and a bias or values unlike its keys")
    runs = [range(run * columns, (run + 1) * columns) for run in range(2 * heads)]
    return [(Linear(merged.pick(merged.rows, *runs[turn::2])), out) for turn, out in enumerate((query, gate))]


def _index(b: Builder, layer: int, rope: Rope, block: int) -> tuple[Index, list[tuple[Linear, Buffer]]]:
    prefix, columns = f"blk.{layer}.indexer", b.count("attention.indexer.key_length")
    query, key = Buffer("index q", b.count("attention.indexer.head_count") * columns), Buffer("index k", columns)
    if (budget := b.count("attention.indexer.top_k")) % block or 2 * len(rope.radians_per_position) > columns:
        raise b.inconsistent(f"its indexer cannot keep {budget} positions in blocks of {block}, of {columns} columns")
    norms = [b.tensor(f"{prefix}.{name}_norm.weight", columns) for name in "qk"]
    parts = [(b.linear(f"{prefix}.{out.name[-1]}_proj", b.width, out.columns), out) for out in (query, key)]
    return Index(query, key, norms[0], norms[1], rope, block, budget // block, b.epsilon), parts
