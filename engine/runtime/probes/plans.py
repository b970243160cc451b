"""A plan of one layer for each family of kernels. Tables give it its inputs, and its result is read as logits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from rigtune.engine.plan import operations as ops
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operands import Activation, Buffer, Linear, Rope, Routing, Sparsity
from rigtune.engine.runtime.probes.tensors import RandomTensors

VOCABULARY = 64
CONTEXT = 256
_WIDTH = 256  # a whole block of every weight type
_EPSILON = 1e-5
_RESULT = Buffer("result", _WIDTH)
Layer = Callable[[RandomTensors], list[ops.Operation]]  # the last operation's first output is the result


class Heads(NamedTuple):
    per_kv_head: int
    key_columns: int
    value_columns: int
    rest_columns: int  # of the key's, which come from a second buffer

    @classmethod
    def of(cls, op: ops.Attention) -> "Heads":
        rest_columns = op.query_rest.columns // op.heads if op.query_rest else 0
        return cls(op.heads // op.kv_heads, op.key_columns, op.value_columns, rest_columns)


def plan_of(layer: Layer, tensors: RandomTensors) -> Plan:
    operations = [replace(operation, layer=0) for operation in layer(tensors)]
    inputs = []
    written: set[Buffer] = set()
    for operation in operations:
        inputs += [buffer for buffer in operation.reads if buffer not in written and buffer not in inputs]
        written.update(operation.writes)
    lookups = [ops.Embed(tensors.floats(buffer.columns, VOCABULARY), buffer) for buffer in inputs]
    result = operations[-1].writes[0]
    logits = Buffer("logits", VOCABULARY)
    output = ops.Project("output", result, ((Linear(tensors.matrix("F32", result.columns, VOCABULARY)), logits),))
    return Plan((*lookups, *operations, output), logits, CONTEXT, result)


def products(tensors: RandomTensors, weight_type: str) -> list[ops.Operation]:
    source = Buffer("source", _WIDTH)
    hidden = Buffer("hidden", 2 * _WIDTH)
    gate = Linear(tensors.matrix(weight_type, _WIDTH, hidden.columns), activation=Activation.SILU)
    up = Linear(tensors.matrix(weight_type, _WIDTH, hidden.columns), tensors.floats(hidden.columns))
    down = Linear(tensors.matrix(weight_type, hidden.columns, 70))
    return [
        ops.Multiply(Buffer("input", _WIDTH), None, source),
        ops.GatedProject("gate, up", source, gate, up, hidden),
        ops.Project("down", hidden, ((down, Buffer("result", 70)),)),
    ]


def activations(tensors: RandomTensors) -> list[ops.Operation]:
    """Each of a stack of two matrices, as latent attention has them."""
    operations: list[ops.Operation] = []
    for activation in Activation:
        linear = Linear(tensors.matrix("F32", _WIDTH // 2, _WIDTH // 2, 2), activation=activation, limit=1.5)
        parts = ((linear, _RESULT),)
        operations.append(ops.Project("stack", Buffer("input", _WIDTH), parts, 2.0, bool(operations), heads=2))
    return operations


def rows(tensors: RandomTensors) -> list[ops.Operation]:
    streams = Buffer("streams", 3 * _WIDTH)
    normal = Buffer("normal", streams.columns)
    gates = Buffer("gates", 3)
    return [
        ops.Normalise(streams, tensors.gains(streams.columns), normal, _EPSILON, groups=3),
        ops.Agreement(normal, Buffer("queries", streams.columns), gates),
        ops.Scatter(Buffer("input", _WIDTH), gates, streams, scale=2.0),
        ops.Normalise(normal, tensors.gains(streams.columns), streams, _EPSILON, 1, 0.5, True, tensors.gains(1)),
        ops.Multiply(streams, Buffer("factors", streams.columns + _WIDTH), _RESULT, first_factor=_WIDTH),
    ]


def experts(tensors: RandomTensors, weight_type: str) -> list[ops.Operation]:
    routing = Routing(experts=40, used=6)
    source = Buffer("source", _WIDTH)
    hidden = Buffer("hidden", _WIDTH, routing.used)
    answers = Buffer("answers", 64, routing.used)

    def linear(rows: int) -> Linear:
        return Linear(tensors.matrix(weight_type, _WIDTH, rows, routing.experts), tensors.floats(rows, routing.experts))

    bias = tensors.floats(routing.experts, spread=0.01)
    scales = tensors.gains(routing.experts)
    return [
        ops.Multiply(Buffer("input", _WIDTH), None, source),
        ops.Route(Buffer("scores", routing.experts), routing, bias=bias, groups=4, groups_used=2, expert_scales=scales),
        ops.GatedProject("gate, up", source, linear(_WIDTH), linear(_WIDTH), hidden, routing),
        ops.Project("down", hidden, ((linear(answers.columns), answers),), routing=routing),
        ops.Combine(answers, routing, Buffer("result", answers.columns), accumulate=False),
    ]


def attention(tensors: RandomTensors, heads: Heads) -> list[ops.Operation]:
    """With every option that it can have at once."""
    kv_heads = 1 if heads.rest_columns else 2
    count = kv_heads * heads.per_kv_head
    first_columns = heads.key_columns - heads.rest_columns
    out = Buffer("attended", count * heads.value_columns)
    attend = ops.Attention(
        query=Buffer("q", count * first_columns),
        key=Buffer("k", kv_heads * first_columns),
        value=Buffer("v", kv_heads * heads.value_columns),
        out=out,
        heads=count,
        kv_heads=kv_heads,
        rope=_rope(first_columns, split_halves=not heads.rest_columns),
        scale=heads.key_columns**-0.5,
        epsilon=_EPSILON,
        query_norm=tensors.gains(heads.key_columns),
        key_norm=tensors.gains(heads.key_columns),
        value_norm=True,
        query_rest=Buffer("q rest", count * heads.rest_columns) if heads.rest_columns else None,
        key_rest=Buffer("k rest", heads.rest_columns) if heads.rest_columns else None,
        gate=Buffer("gate", out.columns),
        sinks=tensors.floats(count),
        window=100,
    )
    return [attend]


def sparse_attention(tensors: RandomTensors) -> list[ops.Operation]:
    [attend] = attention(tensors, Heads(2, 64, 64, 0))
    assert isinstance(attend, ops.Attention)
    sparsity = Sparsity(block_positions=4, blocks_kept=8)
    query = Buffer("index q", 8 * 64)
    index = ops.Index(
        query, Buffer("index k", 64), tensors.gains(64), tensors.gains(64), attend.rope, sparsity, _EPSILON
    )
    return [index, replace(attend, sparsity=sparsity, window=0)]


def recurrence(tensors: RandomTensors, columns: int) -> list[ops.Operation]:
    heads = 4
    key_heads = 2
    mixed = Buffer("qkv", (2 * key_heads + heads) * columns)
    beta = Buffer("beta", heads)
    to_beta = Linear(tensors.matrix("F32", 32, heads), activation=Activation.SIGMOID)
    delta_rule = ops.DeltaRule(
        source=mixed,
        alpha=Buffer("alpha", heads),
        beta=beta,
        gate=Buffer("gate", heads * columns),
        out=Buffer("recalled", heads * columns),
        key_heads=key_heads,
        neighbours_share_keys=True,
        rate=tensors.floats(heads, mean=-0.5, spread=0.1),
        bias=tensors.floats(heads),
        norm=tensors.gains(columns),
        epsilon=_EPSILON,
    )
    return [
        ops.Project("beta", Buffer("input", 32), ((to_beta, beta),)),
        ops.Convolve(Buffer("raw qkv", mixed.columns), tensors.floats(4, mixed.columns), mixed, dilation=2),
        delta_rule,
    ]


def _rope(columns: int, split_halves: bool) -> Rope:
    pairs = max(1, columns // 4)  # so that some columns do not turn
    return Rope(tuple(10_000 ** (-pair / pairs) for pair in range(pairs)), split_halves)
