"""Gated feed-forward networks: one, or a mixture of experts."""

from dataclasses import dataclass, replace

from rigtune.engine.architectures.blocks.trunk import Destination, branch
from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.plan.operands import Activation, Buffer, Routing
from rigtune.engine.plan.operations import Combine, GatedProject, Project, Route, Scatter

# The values of expert_gating_func.
SOFTMAX = 1
SIGMOID = 2
SOFTMAX_OF_CHOSEN = 3


@dataclass(frozen=True)
class Mixture:
    gating: int = SOFTMAX  # this and the next apply where the file does not say
    normalise: bool = True
    gate: Activation = Activation.SILU
    up: Activation = Activation.NONE
    limit: float = 0.0


_USUAL = Mixture()


def feed_forward(
    b: Builder, layer: int, into: Destination, gating: Activation = Activation.SILU, suffix: str = ""
) -> None:
    prefix = f"blk.{layer}.ffn"
    hidden = Buffer("hidden", b.find(f"{prefix}_up{suffix}.weight").rows)
    gate = b.linear(f"{prefix}_gate{suffix}", b.width, hidden.columns, activation=gating)
    up = b.linear(f"{prefix}_up{suffix}", b.width, hidden.columns)
    down = b.linear(f"{prefix}_down{suffix}", hidden.columns, b.width)
    b.add(GatedProject("gate, up", b.normalised, gate, up, hidden), into.project("down", hidden, down))


def experts(b: Builder, layer: int, into: Destination, form: Mixture = _USUAL, routed_by: Buffer | None = None) -> None:
    """With the shared expert, if the file has one."""
    prefix = f"blk.{layer}.ffn"
    route = _route(b, layer, form)
    routing = route.routing
    hidden = Buffer("expert hidden", b.find(f"{prefix}_down_exps.weight").columns, routing.used)
    answers = Buffer("expert answers", b.width, routing.used)
    shared_gate = Buffer("shared gate", 1)
    halves = {f"{prefix}_{name}_exps": hidden.columns for name in ("gate", "up")}
    gate, up = b.merged(f"{prefix}_gate_up_exps", halves, b.width, routing.experts)
    gate = replace(gate, activation=form.gate, limit=form.limit)
    up = replace(up, activation=form.up, limit=form.limit)
    down = b.linear(f"{prefix}_down_exps", hidden.columns, b.width, routing.experts)
    scoring = Activation.NONE if route.softmax else Activation.SIGMOID
    routers = [(b.linear(f"{prefix}_gate_inp", b.width, routing.experts, activation=scoring), route.scores)]
    shared_is_gated = b.has(f"{prefix}_gate_inp_shexp.weight")
    if shared_is_gated:
        routers += [(b.linear(f"{prefix}_gate_inp_shexp", b.width, 1, activation=Activation.SIGMOID), shared_gate)]
    b.add(
        Project("router", routed_by or b.normalised, tuple(routers), is_router=True),
        route,
        GatedProject("expert gate, up", b.normalised, gate, up, hidden, routing),
        Project("expert down", hidden, ((down, answers),), routing=routing),
        Combine(answers, routing, into.buffer, into.scale * b.number("expert_weights_scale", 1.0), into.accumulate),
    )
    if shared_is_gated:
        shared = branch(b, "shared answer")
        feed_forward(b, layer, shared, suffix="_shexp")
        b.add(Scatter(shared.buffer, shared_gate, into.buffer, into.scale))
    elif b.has(f"{prefix}_up_shexp.weight"):
        feed_forward(b, layer, replace(into, accumulate=True), suffix="_shexp")


def _route(b: Builder, layer: int, form: Mixture) -> Route:
    routing = Routing(b.count("expert_count"), b.count("expert_used_count"))
    groups = b.count("expert_group_count", 0) or 1
    groups_used = b.count("expert_group_used_count", 0) or 1
    if routing.used > routing.experts:
        raise b.inconsistent(f"it uses {routing.used} of {routing.experts} experts")
    size, left_over = divmod(routing.experts, groups)
    if groups > 1 and (left_over or size < 2 or groups_used > groups or size * groups_used < routing.used):
        raise b.inconsistent(f"it cannot choose {routing.used} experts from {groups_used} of {groups} groups")
    gating = b.count("expert_gating_func", 0) or form.gating
    if gating not in (SOFTMAX, SIGMOID, SOFTMAX_OF_CHOSEN):
        raise unsupported(f"{b.key('expert_gating_func')} = {gating}")
    return Route(
        Buffer("router scores", routing.experts),
        routing,
        softmax=gating != SIGMOID,
        normalise=b.option("expert_weights_norm", bool, form.normalise) or gating == SOFTMAX_OF_CHOSEN,
        bias=b.optional(f"blk.{layer}.exp_probs_b.bias", routing.experts),
        groups=groups,
        groups_used=groups_used,
        expert_scales=b.optional(f"blk.{layer}.ffn_down_exps.scale", routing.experts),
    )
