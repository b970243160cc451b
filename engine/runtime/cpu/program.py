"""A plan as the table of steps that the workers of one node walk, in one phase."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.phase import Phase
from rigtune.engine.expert_cache.kernels import log
from rigtune.engine.expert_cache.policy import LEARN
from rigtune.engine.kernels.codegen.records import LINE_BYTES, table_of
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import embedding, matmul, recurrence, routing, rows, transfers
from rigtune.engine.kernels.steps.attention import decode, indexer, prompt
from rigtune.engine.kernels.threads.worker import Step
from rigtune.engine.kernels.weights.tile_product import pair_product, tile_product
from rigtune.engine.model.kv_layout import KvFormat
from rigtune.engine.plan import operations
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.transfers import Receive, Send
from rigtune.engine.runtime.cpu.binding.attention import bind_attention, bind_index, kv_kernels
from rigtune.engine.runtime.cpu.binding.binder import Binder, BoundStep, LoadedModel
from rigtune.engine.runtime.cpu.binding.products import (
    bind_combine,
    bind_gated_project,
    bind_project,
    bind_route,
    reads_in_pairs,
)
from rigtune.engine.runtime.cpu.binding.recurrence import bind_convolve, bind_delta_rule
from rigtune.engine.runtime.cpu.binding.rows import (
    bind_agreement,
    bind_copy_columns,
    bind_embed,
    bind_embed_ngrams,
    bind_give_hidden,
    bind_multiply,
    bind_normalise,
    bind_scatter,
    bind_take_hidden,
)
from rigtune.engine.runtime.cpu.binding.transfers import bind_receive, bind_send
from rigtune.engine.runtime.cpu.reading import Reading

_LARGEST_FETCHED_BYTES = 32 * 2**10  # a norm's weights. Of anything larger, a worker reads only a part


class _Binding(NamedTuple):
    bind: Callable[[Binder, Any], None]
    steps: list[Callable[..., None]]  # the kernels that it may use, which are compiled before the weights load


_ATTENTION_STEPS: list[Callable[..., None]] = [
    prompt.store_prompt,
    prompt.attend_prompt,
    decode.attend_splits,
    decode.merge_splits,
    rows.multiply,
]
_BINDINGS = {
    operations.Embed: _Binding(bind_embed, [embedding.embed]),
    operations.EmbedNgrams: _Binding(bind_embed_ngrams, [embedding.embed_ngrams, rows.multiply]),
    operations.Normalise: _Binding(bind_normalise, [rows.normalise]),
    operations.Multiply: _Binding(bind_multiply, [rows.multiply]),
    operations.CopyColumns: _Binding(bind_copy_columns, [rows.multiply]),
    operations.TakeHidden: _Binding(bind_take_hidden, []),
    operations.GiveHidden: _Binding(bind_give_hidden, [rows.multiply]),
    operations.Scatter: _Binding(bind_scatter, [rows.scatter]),
    operations.Agreement: _Binding(bind_agreement, [rows.agreement]),
    operations.Project: _Binding(bind_project, [matmul.project, matmul.read_ahead_of_project]),
    operations.GatedProject: _Binding(bind_gated_project, [matmul.gated_project, matmul.read_ahead_of_gated_project]),
    operations.Route: _Binding(bind_route, [routing.add_bands, routing.route]),
    operations.Combine: _Binding(
        bind_combine, [log.log_choices, routing.sort_by_expert, routing.combine, LEARN.function]
    ),
    operations.Convolve: _Binding(bind_convolve, [recurrence.convolve]),
    operations.DeltaRule: _Binding(bind_delta_rule, [recurrence.delta_rule]),
    operations.Index: _Binding(bind_index, [indexer.store_blocks, indexer.choose_blocks]),
    operations.Attention: _Binding(bind_attention, _ATTENTION_STEPS),
    Send: _Binding(bind_send, [transfers.send]),
    Receive: _Binding(bind_receive, [transfers.receive]),
}


def step_kernels(plan: Plan, reading: Reading, kv_format: KvFormat) -> list[Kernel]:
    prefetch = reading.prefetch
    steps = [Kernel(step) for operation in plan.operations for step in _BINDINGS[type(operation)].steps]
    products = [Kernel(tile_product, matrix.type, prefetch) for _, matrix in plan.products()]
    paired = [matrix for _, matrix in plan.products() if reads_in_pairs(matrix, reading)]
    products += [Kernel(pair_product, matrix.type, prefetch) for matrix in paired]
    of_the_cache = filter(None, kv_kernels(kv_format, prefetch)) if plan.attentions else []
    return [*steps, *products, *of_the_cache]


class Program:
    def __init__(self, loaded: LoadedModel, phase: Phase, capacity: int, home: int, node: int) -> None:
        """`capacity` is the most tokens in a batch."""
        self._binder = Binder(loaded, phase, capacity, home, node)  # it holds what the steps point to
        for operation in loaded.plan.operations:
            with self._binder.binding(operation):
                _BINDINGS[type(operation)].bind(self._binder, operation)
        self.steps = self._binder.steps
        self.buffers = self._binder.buffers
        self._spans = [_spans_of(constants) for constants in _constants_after_barriers(self.steps)]
        self.address = self._binder.keep(table_of(_linked(self.steps, self._spans)))


def _constants_after_barriers(steps: list[BoundStep]) -> list[list[NDArray[Any]]]:
    """For each step that waits, those of the steps up to the next that does."""
    lists: list[list[NDArray[Any]]] = [[] for _ in steps]
    latest: list[NDArray[Any]] = []
    for step, own in zip(steps, lists, strict=True):
        latest += step.constants
        if step.waits:
            latest = own
    return lists


def _spans_of(constants: list[NDArray[Any]]) -> NDArray[np.int64]:
    """Each one's first line, and the bytes from there to its end."""
    spans = []
    for constant in constants:
        if constant.nbytes <= _LARGEST_FETCHED_BYTES:
            before_bytes = constant.ctypes.data % LINE_BYTES
            spans.append((constant.ctypes.data - before_bytes, before_bytes + constant.nbytes))
    return np.array(spans, np.int64)


def _linked(steps: list[BoundStep], spans: list[NDArray[np.int64]]) -> list[Step]:
    """Return their records, in which each names the next product after it."""
    records = []
    read_ahead = 0
    next_product = 0
    for step, its_spans in zip(reversed(steps), reversed(spans), strict=True):
        record = Step(
            kernel=step.kernel.address,
            arguments=step.arguments.ctypes.data,
            repeated=step.repeated,
            waits=step.waits,
            outputs_only=step.outputs_only,
            reads_weights=step.reads_weights,
            read_ahead=read_ahead,
            next_product=next_product,
            constants=its_spans.ctypes.data,
            constant_count=len(its_spans),
        )
        records.append(record)
        if step.reads_weights:
            read_ahead = step.read_ahead.address if step.read_ahead else 0
            next_product = record.arguments
    return records[::-1]
