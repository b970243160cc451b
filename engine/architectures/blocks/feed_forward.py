"""Gated feed-forward networks: one, or a mixture of experts."""

from dataclasses import dataclass, replace

from rigtune.engine.architectures.blocks.trunk import Outlet, branch
from rigtune.engine.architectures.builder import Builder, unsupported
from rigtune.engine.plan.operations import Activation, Buffer, Combine, GatedProject, Project, Route, Routing, Scatter

SOFTMAX, SIGMOID, SOFTMAX_OF_CHOSEN = 1, 2, 3  # the values of expert_gating_func


@dataclass(frozen=True)
class Mixture:
    gating: int = SOFTMAX  # this and the next apply where the file does not say
    normalise: bool = True
    gate: Activation = Activation.SILU
    up: Activation = Activation.NONE
    limit: float = 0.0


_USUAL = Mixture()


def feed_forward(b: Builder, layer: int, into: Outlet, gating: Activation = Activation.SILU, suffix: str = "") -> None:
    name = f"blk.{layer}.ffn_{{}}{suffix}".format
    hidden = Buffer("hidden", b.find(name("up") + ".weight").rows)
    gate = b.linear(name("gate"), b.width, hidden.columns, activation=gating)
    b.add(
        GatedProject("gate, up", b.normalised, gate, b.linear(name("up"), b.width, hidden.columns), hidden),
        into.project("down", hidden, b.linear(name("down"), hidden.columns, b.width)),
    )


def experts(b: Builder, layer: int, into: Outlet, form: Mixture = _USUAL, routed_by: Buffer | None = None) -> None:
    """With the shared expert, if the file has one."""
    prefix, route = f"blk.{layer}.ffn", _route(b, layer, form)
    routing = route.routing
    hidden = Buffer("expert hidden", b.find(f"{prefix}_down_exps.weight").columns, routing.used)
    answers, shared_gate = Buffer("expert answers", b.width, routing.used), Buffer("shared gate", 1)
    halves = {f"{prefix}_{name}_exps": hidden.columns for name in ("gate", "up")}
    gate, up = b.merged(f"{prefix}_gate_up_exps", halves, b.width, routing.experts)
    gate, up = replace(gate, activation=form.gate, limit=form.limit), replace(up, activation=form.up, limit=form.limit)
    down = b.linear(f"{prefix}_down_exps", hidden.columns, b.width, routing.experts)
    scoring = Activation.NONE if route.softmax else Activation.SIGMOID
    routers = [(b.linear(f"{prefix}_gate_inp", b.width, routing.experts, activation=scoring), route.scores)]
    if gated := b.has(f"{prefix}_gate_inp_shexp.weight"):
        routers += [(b.linear(f"{prefix}_gate_inp_shexp", b.width, 1, activation=Activation.SIGMOID), shared_gate)]
    b.add(
        Project("router", routed_by or b.normalised, tuple(routers)),
        route,
        GatedProject("expert gate, up", b.normalised, gate, up, hidden, routing),
        Project("expert down", hidden, ((down, answers),), routing=routing),
        Combine(answers, routing, into.buffer, into.scale * b.number("expert_weights_scale", 1.0), into.accumulate),
    )
    if gated:
        feed_forward(b, layer, shared := branch(b, "shared answer"), suffix="_shexp")
        b.add(Scatter(shared.buffer, shared_gate, into.buffer, into.scale))
    elif b.has(f"{prefix}_up_shexp.weight"):
        feed_forward(b, layer, replace(into, accumulate=True), suffix="_shexp")


def _route(b: Builder, layer: int, form: Mixture) -> Route:
    routing = Routing(b.count("expert_count"), b.count("expert_used_count"))
    groups, groups_used = b.count("expert_group_count", 0) or 1, b.count("expert_group_used_count", 0) or 1
    if routing.used > routing.experts:
        raise b.inconsistent(f"it uses {routing.used} of {routing.experts} experts")
    size, left_over = divmod(routing.experts, groups)
    if groups > 1 and (left_over or size < 2 or groups_used > groups or size * groups_used < routing.used):
        raise b.inconsistent(f"it cannot choose {routing.used} experts from {groups_used} of {groups} groups")
    if (gating := b.count("expert_gating_func", 0) or form.gating) not in (SOFTMAX, SIGMOID, SOFTMAX_OF_CHOSEN):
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
