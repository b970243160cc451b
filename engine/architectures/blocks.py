"""The blocks that architectures are made of. Each adds its result to the residual stream."""

from rigtune.engine.architectures.builder import Builder
from rigtune.engine.architectures.rope import read_rope
from rigtune.engine.plan import (
    Attention,
    Buffer,
    Combine,
    Embed,
    GatedProject,
    Linear,
    Normalise,
    Project,
    Route,
    Routing,
)


def embedding(b: Builder, scale: float = 1.0) -> None:
    b.add(Embed(b.tensor("token_embd.weight", b.residual.columns, b.logits.columns), b.residual, scale))


def norm(b: Builder, name: str) -> None:
    b.add(Normalise(b.residual, b.tensor(f"{name}.weight", b.residual.columns), b.normalised, b.epsilon))


def attention(
    b: Builder, layer: int, *, split_halves: bool, head_norms: bool = False, residual_scale: float = 1.0
) -> None:
    prefix, width = f"blk.{layer}.attn", b.residual.columns
    heads = b.count("attention.head_count", layer=layer)
    kv_heads = b.count("attention.head_count_kv", heads, layer)
    if heads % kv_heads:
        raise b.inconsistent(f"{heads} heads cannot share {kv_heads} KV heads")
    key_columns = b.count("attention.key_length", width // heads)
    value_columns = b.count("attention.value_length", width // heads)
    query = Buffer("q", heads * key_columns)
    key = Buffer("k", kv_heads * key_columns)
    value = Buffer("v", kv_heads * value_columns)
    attended = Buffer("attended", heads * value_columns)
    parts = tuple((b.linear(f"{prefix}_{out.name}", width, out.columns), out) for out in (query, key, value))
    output = b.linear(f"{prefix}_output", attended.columns, width)

    norm(b, f"{prefix}_norm")
    b.add(
        Project("query, key, value", b.normalised, parts),
        Attention(
            layer,
            query,
            key,
            value,
            attended,
            heads,
            kv_heads,
            rope=read_rope(b, key_columns, split_halves),
            scale=b.number("attention.scale", key_columns**-0.5),
            query_norm=b.tensor(f"{prefix}_q_norm.weight", key_columns) if head_norms else None,
            key_norm=b.tensor(f"{prefix}_k_norm.weight", key_columns) if head_norms else None,
            epsilon=b.epsilon,
        ),
        Project("attention output", attended, ((output, b.residual),), residual_scale, accumulate=True),
    )


def feed_forward(b: Builder, layer: int, residual_scale: float = 1.0) -> None:
    norm(b, f"blk.{layer}.ffn_norm")
    _swiglu(b, f"blk.{layer}.ffn_{{}}", residual_scale)


def experts(b: Builder, layer: int, residual_scale: float = 1.0) -> None:
    """A mixture of experts, and the shared expert if the file has one."""
    prefix, width = f"blk.{layer}.ffn", b.residual.columns
    routing = Routing(b.count("expert_count"), b.count("expert_used_count"))
    if routing.used > routing.experts:
        raise b.inconsistent(f"it uses {routing.used} of {routing.experts} experts")
    logits = Buffer("router logits", routing.experts)
    hidden = Buffer("expert hidden", b.find(f"{prefix}_up_exps.weight").rows, routing.used)
    answers = Buffer("expert answers", width, routing.used)

    def stack(name: str, columns: int, rows: int) -> Linear:
        return Linear(b.tensor(f"{prefix}_{name}_exps.weight", columns, rows, routing.experts))

    gate, up = stack("gate", width, hidden.columns), stack("up", width, hidden.columns)
    norm(b, f"{prefix}_norm")
    b.add(
        Project("router", b.normalised, ((b.linear(f"{prefix}_gate_inp", width, routing.experts), logits),)),
        Route(logits, routing),
        GatedProject("expert gate, up", b.normalised, gate, up, hidden, routing),
        Project("expert down", hidden, ((stack("down", hidden.columns, width), answers),), routing=routing),
        Combine(answers, routing, b.residual, residual_scale * b.number("expert_weights_scale", 1.0)),
    )
    if b.has(f"{prefix}_up_shexp.weight"):
        _swiglu(b, f"{prefix}_{{}}_shexp", residual_scale)


def _swiglu(b: Builder, pattern: str, residual_scale: float) -> None:
    width = b.residual.columns
    hidden = Buffer("hidden", b.find(pattern.format("up") + ".weight").rows)
    gate, up = (b.linear(pattern.format(name), width, hidden.columns) for name in ("gate", "up"))
    down = b.linear(pattern.format("down"), hidden.columns, width)
    b.add(
        GatedProject("gate, up", b.normalised, gate, up, hidden),
        Project("down", hidden, ((down, b.residual),), residual_scale, accumulate=True),
    )


def output_head(b: Builder, scale: float = 1.0) -> None:
    name = "output" if b.has("output.weight") else "token_embd"
    norm(b, "output_norm")
    b.add(Project("output", b.normalised, ((b.linear(name, b.residual.columns, b.logits.columns), b.logits),), scale))
