"""The gated delta net, which takes attention's place in most layers of Qwen's later models."""

from dataclasses import replace

from rigtune.engine.architectures.blocks.trunk import Destination
from rigtune.engine.architectures.builder import Builder, split
from rigtune.engine.plan.operands import Activation, Buffer, Linear
from rigtune.engine.plan.operations import Convolve, DeltaRule, Project


def is_recurrent(b: Builder, layer: int) -> bool:
    if b.is_array("attention.recurrent_layers"):
        return bool(b.count("attention.recurrent_layers", 0, layer))
    return (layer + 1) % b.count("full_attention_interval", 4) != 0


def delta_net(
    b: Builder, layer: int, into: Destination, gating: Activation = Activation.SILU, neighbours_share_keys: bool = False
) -> None:
    prefix = f"blk.{layer}."
    columns = b.whole_sub_blocks("a delta-net head", b.count("ssm.state_size"))
    heads = b.count("ssm.time_step_rank")
    key_heads = b.count("ssm.group_count")
    if heads % key_heads:
        raise b.inconsistent(f"{heads} value heads cannot share {key_heads} key heads")
    sharers = heads // key_heads
    raw = Buffer("raw qkv", (2 * key_heads + heads) * columns)
    mixed = Buffer("qkv", raw.columns)
    gate = Buffer("delta gate", heads * columns)
    alpha = Buffer("alpha", heads)
    beta = Buffer("beta", heads)
    out = Buffer("recalled", heads * columns)

    if b.has(f"{prefix}ssm_in.weight"):  # Qwen3-Next's first files: q, k, v and gate, for one key head after another
        whole = b.tensor(f"{prefix}ssm_in.weight", b.width, raw.columns + gate.columns)
        ends = [columns * count for count in (0, 1, 2, 2 + sharers, 2 + 2 * sharers)]
        *runs, gates = map(range, ends, ends[1:])
        to_raw = Linear(whole.pick(ends[-1], *runs))
        to_gate = Linear(whole.pick(ends[-1], gates))
    else:
        parts = {f"{prefix}attn_qkv": raw.columns, f"{prefix}attn_gate": gate.columns}
        to_raw, to_gate = b.merged(f"{prefix}attn_qkv_gate", parts, b.width)
    if b.has(f"{prefix}ssm_ba.weight"):
        to_beta, to_alpha = split(b.linear(f"{prefix}ssm_ba", b.width, 2 * heads), (sharers, sharers))
    else:
        parts = {f"{prefix}ssm_beta": heads, f"{prefix}ssm_alpha": heads}
        to_beta, to_alpha = b.merged(f"{prefix}ssm_beta_alpha", parts, b.width)

    to_gate = replace(to_gate, activation=gating)
    to_beta = replace(to_beta, activation=Activation.SIGMOID)
    rate = b.tensor(f"{prefix}ssm_a", heads)
    bias = b.tensor(f"{prefix}ssm_dt.bias", heads)
    norm = b.tensor(f"{prefix}ssm_norm.weight", columns)
    b.add(
        Project("delta net input", b.normalised, ((to_raw, raw), (to_gate, gate), (to_beta, beta), (to_alpha, alpha))),
        Convolve(raw, b.tensor(f"{prefix}ssm_conv1d.weight", b.count("ssm.conv_kernel"), raw.columns), mixed),
        DeltaRule(mixed, alpha, beta, gate, out, key_heads, neighbours_share_keys, rate, bias, norm, b.epsilon),
        into.project("delta net output", out, b.linear(f"{prefix}ssm_out", out.columns, b.width)),
    )
