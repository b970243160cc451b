"""Gemma 4: a norm on both sides of every block. Small ones add per-layer embeddings and share their KV caches."""

from dataclasses import replace

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.blocks.attention import head_counts, output, window_of
from rigtune.engine.architectures.blocks.feed_forward import Mixture, experts, feed_forward
from rigtune.engine.architectures.blocks.rope import read_rope, read_window_rope
from rigtune.engine.architectures.builder import Builder
from rigtune.engine.plan.operands import Activation, Buffer
from rigtune.engine.plan.operations import Attention, Embed, Multiply, Normalise, Project


def build(b: Builder) -> None:
    branch = trunk.branch(b)
    storing_layers = len(b.layers) - b.count("attention.shared_kv_layers", 0)
    trunk.embedding(b, b.width**0.5)
    per_layer = _per_layer_inputs(b)
    for layer in b.each_layer():
        prefix = f"blk.{layer}."
        trunk.norm(b, f"{prefix}attn_norm")
        _attention(b, layer, branch, stores=layer < storing_layers)
        b.add(_joining(b, f"{prefix}post_attention_norm", branch.buffer))
        trunk.norm(b, f"{prefix}ffn_norm")
        feed_forward(b, layer, branch, Activation.GELU)
        answer = _add_experts(b, layer, branch) if b.has(f"{prefix}ffn_gate_inp.weight") else branch.buffer
        join = _joining(b, f"{prefix}post_ffw_norm", answer)
        if per_layer:
            b.add(join)
            _per_layer_block(b, layer, per_layer, branch)
            join = _joining(b, f"{prefix}post_norm", branch.buffer)
        b.add(replace(join, out_scale=b.optional(f"{prefix}layer_output_scale.weight", 1)))
    trunk.norm(b, "output_norm")
    trunk.output_head(b, cap=b.number("final_logit_softcapping", 0.0))


def _joining(b: Builder, norm: str, source: Buffer) -> Normalise:
    return replace(trunk.normalising(b, norm, source, b.residual), accumulate=True)


def _attention(b: Builder, layer: int, into: trunk.Destination, stores: bool) -> None:
    prefix = f"blk.{layer}.attn"
    window = window_of(b, layer)
    heads, kv_heads = head_counts(b, layer)
    columns = b.count("attention.key_length_swa" if window else "attention.key_length")
    b.key("attention.value_length_swa")  # the shapes show that it equals the keys'
    query = Buffer("q", heads * columns)
    key = Buffer("k", kv_heads * columns)
    value = Buffer("v", kv_heads * columns)
    attended = Buffer("attended", heads * columns)
    rope = read_window_rope(b, columns) if window else read_rope(b, columns, split_halves=True)
    query_norm = b.tensor(f"{prefix}_q_norm.weight", columns)
    attend = Attention(query, key, value, attended, heads, kv_heads, rope, 1.0, b.epsilon, query_norm, window=window)

    if b.has(f"{prefix}_qkv.weight") or (stores and b.has(f"{prefix}_v.weight")):
        outs = [query, key, value]
    elif stores:
        outs = [query, key]  # and the keys serve as values
    else:
        outs = [query]
    linears = b.merged(f"{prefix}_qkv", {f"{prefix}_{out.name}": out.columns for out in outs}, b.width)
    if stores:
        key_norm = b.tensor(f"{prefix}_k_norm.weight", columns)
        attend = replace(attend, value=outs[-1], key_norm=key_norm, value_norm=True)
    else:
        b.skip(*(f"{prefix}_{name}.weight" for name in ("k", "v", "k_norm")))
        # The last layer that stores, and that slides if this one does.
        owners = [op for op in b.operations if isinstance(op, Attention) and op.stores and op.window == window]
        if not owners or owners[-1].key != key:
            raise b.inconsistent(f"layer {layer} has no earlier layer whose KV cache it can share")
        attend = replace(attend, borrows_cache_of=owners[-1].layer)
    b.add(Project("query, key, value", b.normalised, tuple(zip(linears, outs, strict=True))), attend)
    output(b, layer, attended, into)


def _add_experts(b: Builder, layer: int, dense: trunk.Destination) -> Buffer:
    prefix = f"blk.{layer}."
    routed_by = Buffer("router input", b.width)
    both = Buffer("both answers", b.width)
    mixture = trunk.branch(b, "mixture")
    router_scale = b.tensor(f"{prefix}ffn_gate_inp.scale", b.width)
    b.add(Normalise(b.residual, router_scale, routed_by, b.epsilon, scale=b.width**-0.5))
    trunk.norm(b, f"{prefix}pre_ffw_norm_2")
    experts(b, layer, mixture, Mixture(gate=Activation.GELU), routed_by)
    b.add(
        trunk.normalising(b, f"{prefix}post_ffw_norm_1", dense.buffer, both),
        replace(trunk.normalising(b, f"{prefix}post_ffw_norm_2", mixture.buffer, both), accumulate=True),
    )
    return both


def _per_layer_inputs(b: Builder) -> Buffer | None:
    if not (columns := b.count("embedding_length_per_layer_input", 0)):
        return None
    wide = len(b.layers) * b.whole_sub_blocks("a per-layer embedding", columns)
    inputs = Buffer("layer inputs", wide)
    projected = Buffer("projected inputs", wide)
    linear = b.linear("per_layer_model_proj", b.width, wide)
    norm = b.tensor("per_layer_proj_norm.weight", columns)
    b.add(
        Embed(b.tensor("per_layer_token_embd.weight", wide, b.logits.columns), inputs, (columns / 2) ** 0.5),
        Multiply(b.residual, None, b.normalised),
        Project("per-layer input", b.normalised, ((linear, projected),), scale=b.width**-0.5),
        Normalise(projected, norm, inputs, b.epsilon, len(b.layers), scale=0.5**0.5, accumulate=True),
    )
    return inputs


def _per_layer_block(b: Builder, layer: int, inputs: Buffer, into: trunk.Destination) -> None:
    columns = inputs.columns // len(b.layers)
    gate = Buffer("input gate", columns)
    gated = Buffer("gated input", columns)
    to_gate = b.linear(f"blk.{layer}.inp_gate", b.width, columns, activation=Activation.GELU)
    b.add(
        Multiply(b.residual, None, b.normalised),
        Project("per-layer input", b.normalised, ((to_gate, gate),)),
        Multiply(gate, inputs, gated, first_factor=layer * columns),
        into.project("per-layer input", gated, b.linear(f"blk.{layer}.proj", columns, b.width)),
    )
