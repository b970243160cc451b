"""DeepSeek's attention, whose keys and values all come from one short latent row per token."""

import math
from dataclasses import replace

from rigtune.engine.architectures.blocks.attention import output
from rigtune.engine.architectures.blocks.rope import read_rope, scaling_factor
from rigtune.engine.architectures.blocks.trunk import Destination, normalising
from rigtune.engine.architectures.builder import Builder, split
from rigtune.engine.plan.operands import Buffer, Linear
from rigtune.engine.plan.operations import Attention, Project


def latent_attention(b: Builder, layer: int, into: Destination) -> None:
    prefix = f"blk.{layer}.attn"
    heads = b.count("attention.head_count")
    rank = b.whole_sub_blocks("a latent row", b.count("attention.kv_lora_rank"))
    key_columns = b.count("attention.key_length_mla", 0) or b.count("attention.key_length")
    value_columns = b.count("attention.value_length_mla", 0) or b.count("attention.value_length")
    rotated = b.count("rope.dimension_count")
    plain = b.whole_sub_blocks("a head", key_columns - rotated)
    query = Buffer("q", heads * rotated)
    query_rest = Buffer("q rest", heads * plain)
    key = Buffer("k", rotated)
    raw = Buffer("raw latent", rank)
    latent = Buffer("latent", rank)
    attended = Buffer("attended", heads * b.whole_sub_blocks("a head", value_columns))

    def query_parts(name: str, columns: int) -> tuple[tuple[Linear, Buffer], ...]:
        to_rest, to_query = split(b.linear(name, columns, heads * key_columns), (plain, rotated))
        return (to_rest, query_rest), (to_query, query)

    to_raw, to_key = split(b.linear(f"{prefix}_kv_a_mqa", b.width, rank + rotated), (rank, rotated))
    key_parts = ((to_raw, raw), (to_key, key))
    if query_rank := b.count("attention.q_lora_rank", 0):
        short = Buffer("raw short q", query_rank)
        normal = Buffer("short q", query_rank)
        b.add(Project("latents", b.normalised, (*key_parts, (b.linear(f"{prefix}_q_a", b.width, query_rank), short))))
        b.add(normalising(b, f"{prefix}_q_a_norm", short, normal))
        b.add(Project("query", normal, query_parts(f"{prefix}_q_b", query_rank)))
    else:
        b.add(Project("latents", b.normalised, (*key_parts, *query_parts(f"{prefix}_q", b.width))))
    b.add(normalising(b, f"{prefix}_kv_a_norm", raw, latent))

    rope = read_rope(b, rotated, split_halves=False)
    scale = key_columns**-0.5
    if multiplier := b.number("rope.scaling.yarn_log_multiplier", 0.0):  # YaRN's gain moves from the rotation to here
        rope = replace(rope, magnitude=b.number("rope.scaling.attn_factor", 1.0))
    scale *= (rope.magnitude * (1 + multiplier * math.log(scaling_factor(b)))) ** 2

    if b.has(f"{prefix}_k_b.weight"):  # each head's matrices move to the query's side, so the cache holds only latents
        b.skip(f"{prefix}_kv_b.weight")
        absorbed = Buffer("absorbed q", heads * rank)
        mixed = Buffer("attended latents", heads * rank)
        attend = Attention(query, key, latent, mixed, heads, 1, rope, scale, b.epsilon)
        to_latent = b.linear(f"{prefix}_k_b", plain, rank, heads)
        from_latent = b.linear(f"{prefix}_v_b", rank, value_columns, heads)
        b.add(
            Project("query to latent", query_rest, ((to_latent, absorbed),), heads=heads),
            replace(attend, query_rest=absorbed, key_rest=latent),
            Project("latent to value", mixed, ((from_latent, attended),), heads=heads),
        )
    else:
        key_rest = Buffer("k rest", heads * plain)
        value = Buffer("v", attended.columns)
        linears = split(b.linear(f"{prefix}_kv_b", rank, heads * (plain + value_columns)), (plain, value_columns))
        attend = Attention(query, key, value, attended, heads, heads, rope, scale, b.epsilon)
        b.add(
            Project("key, value", latent, tuple(zip(linears, (key_rest, value), strict=True))),
            replace(attend, query_rest=query_rest, key_rest=key_rest),
        )
    output(b, layer, attended, into)
