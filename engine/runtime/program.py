"""Binds a plan to kernels and addresses, for the workers of one node.

A decode program takes one token. Its small steps are repeated by every worker, which costs less than a barrier.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.kernels import attention, matmul, repack, routing, rows, worker
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.tile_product import tile_product
from rigtune.engine.model.kv_layout import SPANS
from rigtune.engine.model.layouts import tile_bytes
from rigtune.engine.plan import (
    Attention,
    Buffer,
    Combine,
    Embed,
    GatedProject,
    Linear,
    Normalise,
    Operation,
    Plan,
    Project,
    Route,
    Routing,
)
from rigtune.engine.runtime.buffers import Buffers, pack, padded, reads_codes
from rigtune.engine.runtime.kv_cache import KvCache
from rigtune.engine.runtime.weights import Weights

_EMBED = Kernel(rows.embed, rows.EMBED)
_NORMALISE = Kernel(rows.normalise, rows.NORMALISE)
_PUBLISH = Kernel(rows.publish, rows.PUBLISH)
_PROJECT = Kernel(matmul.project, matmul.PROJECT)
_GATED_PROJECT = Kernel(matmul.gated_project, matmul.GATED_PROJECT)
_ROUTE = Kernel(routing.route, routing.ROUTE)
_SORT = Kernel(routing.sort_slots, routing.SORT)
_COMBINE = Kernel(routing.combine, routing.COMBINE)
_STORE_BATCH = Kernel(attention.store_batch, attention.ATTENTION)
_ATTEND_BATCH = Kernel(attention.attend_batch, attention.ATTENTION)
_ATTEND_SPANS = Kernel(attention.attend_spans, attention.ATTENTION)
_MERGE_SPANS = Kernel(attention.merge_spans, attention.ATTENTION)
_KV_PRODUCT = Kernel(tile_product, weight_type="F16")

_KERNELS_OF: dict[type, list[Kernel]] = {
    Embed: [_EMBED],
    Normalise: [_NORMALISE],
    Project: [_PROJECT],
    GatedProject: [_GATED_PROJECT],
    Route: [_ROUTE, _SORT],
    Combine: [_COMBINE],
    Attention: [_STORE_BATCH, _ATTEND_BATCH, _ATTEND_SPANS, _MERGE_SPANS, _PUBLISH, _KV_PRODUCT],
}
_QUERIES_PER_TASK = 64


def step_kernels(plan: Plan) -> list[Kernel]:
    steps = [kernel for operation in plan.operations for kernel in _KERNELS_OF[type(operation)]]
    return steps + [Kernel(tile_product, weight_type=matrix.type) for _, matrix in plan.products()]


@dataclass(frozen=True)
class Step:
    name: str
    kernel: Kernel
    arguments: NDArray[Any]
    repeated: bool
    outputs_only: bool

    @property
    def reads_weights(self) -> bool:
        return self.kernel in (_PROJECT, _GATED_PROJECT)


class Program:
    def __init__(self, plan: Plan, tokens: int, weights: Weights, cache: KvCache, home: int, node: int) -> None:
        self.steps: list[Step] = []
        self.buffers = Buffers(plan, tokens)
        self._tokens, self._decoding = tokens, tokens == 1
        self._weights, self._cache, self._home, self._node = weights, cache, home, node
        self._last_attention, self._outputs_only = plan.attentions[-1], False
        self._tables: list[NDArray[Any]] = []  # steps hold their addresses
        for operation in plan.operations:
            self._bind(operation)
        entries = [(s.kernel.address, s.arguments.ctypes.data, s.repeated, s.outputs_only) for s in self.steps]
        self.address = self._keep(np.array(entries, worker.STEP))

    def _keep(self, table: NDArray[Any]) -> int:
        self._tables.append(table)
        return table.ctypes.data

    def _add(self, name: str, kernel: Kernel, repeated: bool = False, **values: Any) -> None:
        assert kernel.arguments is not None
        self.steps.append(Step(name, kernel, pack(kernel.arguments, **values), repeated, self._outputs_only))

    def _bind(self, op: Operation) -> None:
        buffer, scratch, small = self.buffers.record, self.buffers.scratch, self._decoding
        match op:
            case Embed():
                self._add(
                    "embedding",
                    _EMBED,
                    table=self._weights.tables[op.table].ctypes.data,
                    row_bytes=op.table.row_bytes,
                    expand=Kernel(repack.expand, weight_type=op.table.type).address,
                    out=buffer(op.out),
                    scale=op.scale,
                )
            case Normalise():
                self._add(
                    "norm",
                    _NORMALISE,
                    repeated=small,
                    weights=self._weights.vector_address(op.weight),
                    scratch=scratch("row", 4 * padded(op.source.columns)),
                    source=buffer(op.source),
                    out=buffer(op.out, private=small),
                    epsilon=op.epsilon,
                )
            case Project():
                parts = np.stack([pack(matmul.PART, matrix=self._matrix(w), out=buffer(out)) for w, out in op.parts])
                tiles = parts["matrix"]["tiles"].sum()
                self._add_product(
                    op, _PROJECT, parts=self._keep(parts), tiles=tiles, accumulate=op.accumulate, scale=op.scale
                )
            case GatedProject():
                self._add_product(
                    op, _GATED_PROJECT, gate=self._matrix(op.gate), up=self._matrix(op.up), out=buffer(op.out)
                )
            case Route():
                choices, used, experts = self._choices(op.routing), op.routing.used, op.routing.experts
                self._add("routing", _ROUTE, repeated=small, used=used, logits=buffer(op.logits), choices=choices)
                self._add(
                    "routing",
                    _SORT,
                    repeated=True,
                    experts=experts,
                    used=used,
                    counts=scratch("expert counts", 8 * experts),
                    choices=choices,
                    grouping=self._grouping(op.routing),
                )
            case Combine():
                self._add(
                    "expert sum",
                    _COMBINE,
                    used=op.routing.used,
                    source=buffer(op.source),
                    choices=self._choices(op.routing),
                    out=buffer(op.out),
                    scale=op.scale,
                )
            case Attention():
                self._bind_attention(op)

    def _add_product(self, op: Project | GatedProject, kernel: Kernel, **values: Any) -> None:
        source, scratch = self.buffers.record(op.source), self.buffers.scratch("products", matmul.SCRATCH_BYTES)
        self._add(op.name, kernel, source=source, scratch=scratch, grouping=self._grouping(op.routing), **values)

    def _matrix(self, linear: Linear) -> NDArray[Any]:
        part = self._weights.holdings[self._home].slices[linear.weight]
        return pack(
            matmul.MATRIX,
            address=self._weights.regions[self._home].address + part.offset_bytes,
            first_tile=part.tiles.start,
            tiles=len(part.tiles),
            tile_bytes=tile_bytes(linear.weight),
            columns=linear.weight.columns,
            multiply=Kernel(tile_product, weight_type=linear.weight.type).address,
            reads_codes=reads_codes(linear.weight),
            bias=self._weights.vector_address(linear.bias),
        )

    def _choices(self, choice: Routing) -> NDArray[Any]:
        return self.buffers.record(Buffer("choices", choice.used * routing.CHOICE.itemsize // 4), self._decoding)

    def _grouping(self, choice: Routing | None) -> NDArray[Any]:
        if choice is None:
            return pack(routing.GROUPING, groups=-1, slots=-1)
        slots = self._tokens * choice.used
        most_groups = min(slots, choice.experts + slots // routing.MAX_GROUP_ROWS)
        groups = self.buffers.scratch("groups", 8 + most_groups * routing.GROUP.itemsize)
        return pack(routing.GROUPING, groups=groups, slots=self.buffers.scratch("slots", 8 * slots))

    def _bind_attention(self, op: Attention) -> None:
        buffer, scratch, group = self.buffers.record, self.buffers.scratch, op.heads // op.kv_heads
        tokens_per_task = max(1, min(self._tokens, _QUERIES_PER_TASK // group))
        queries, key_columns, value_columns = tokens_per_task * group, padded(op.key_columns), padded(op.value_columns)
        span_states = buffer(Buffer("span states", value_columns + 2, SPANS * op.heads if self._decoding else 0))
        state_bytes = int(span_states["stride_bytes"])
        units = self._cache.units_on(self._node, op)
        heads_out = buffer(Buffer("heads", op.out.columns))
        values: dict[str, Any] = {
            "heads": op.heads,
            "kv_heads": op.kv_heads,
            "key_columns": op.key_columns,
            "value_columns": op.value_columns,
            "padded_key_columns": key_columns,
            "padded_value_columns": value_columns,
            "state_bytes": state_bytes,
            "query_norm": self._weights.vector_address(op.query_norm),
            "key_norm": self._weights.vector_address(op.key_norm),
            "rope": self._cache.rope_tables[op.rope].ctypes.data,
            "rope_pairs": len(op.rope.radians_per_position),
            "split_halves": op.rope.split_halves,
            "chunks": self._cache.chunk_table_address(op),
            "home_units": self._keep(units),
            "home_unit_count": len(units),
            "multiply": _KV_PRODUCT.address,
            "tokens_per_task": tokens_per_task,
            "head": scratch("head", 4 * max(key_columns, value_columns)),
            "halves": scratch("halves", 2 * key_columns),
            "queries": scratch("queries", 4 * queries * key_columns),
            "scores": scratch("scores", queries * attention.SCORE_ROW_BYTES),
            "products": scratch("value products", 4 * queries * value_columns),
            "states": scratch("states", queries * state_bytes),
            "query_list": scratch("query list", 8 * queries),
            "score_list": scratch("score list", 8 * queries),
            "query": buffer(op.query),
            "key": buffer(op.key),
            "value": buffer(op.value),
            "span_states": span_states,
            "out": heads_out,
            "scale": op.scale,
            "epsilon": op.epsilon,
        }
        if self._decoding:
            self._add("attention", _ATTEND_SPANS, **values)
            self._add("attention merge", _MERGE_SPANS, **values)
        else:
            self._add("KV store", _STORE_BATCH, **values)
            # Once the last layer's keys are stored, a token matters only if its logits are wanted.
            self._outputs_only = op is self._last_attention
            self._add("attention", _ATTEND_BATCH, **values)
        out = buffer(op.out, private=self._decoding)
        self._add("attention merge", _PUBLISH, repeated=self._decoding, source=heads_out, out=out)
