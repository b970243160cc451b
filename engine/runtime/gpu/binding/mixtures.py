"""Binds a mixture of experts, wherever its weights are: all on the GPU, some in its cache, or streamed through it."""

from dataclasses import replace

from rigtune.engine.cuda.kernels import routing
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, ROW_WARPS
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.expert_cache.banks import Mixture
from rigtune.engine.plan.operands import Linear, Routing
from rigtune.engine.plan.operations import Combine, GatedProject, Operation, Project, Route
from rigtune.engine.runtime.batch import Pass
from rigtune.engine.runtime.gpu.account import experts_per_piece
from rigtune.engine.runtime.gpu.binding.binder import GpuBinder, along_rows, for_each_token
from rigtune.engine.runtime.gpu.binding.products import Stack, Visit, bind_gated_project, bind_project
from rigtune.engine.runtime.gpu.work import padded


def bind_route(b: GpuBinder, op: Route) -> None:
    b.launch(
        "routing",
        Kernel(routing.route, warps=1),
        for_each_token(),
        shared_bytes=routing.ROUTE_SHARED_ROWS * FLOAT_BYTES * padded(op.routing.experts),
        scores=b.rows(op.scores),
        choices=routing.Choices(b.rows(op.routing.choices), op.routing.used, slots=0),
        softmax=op.softmax,
        normalise=op.normalise,
        bias=b.vector(op.bias),
        groups=op.groups,
        groups_used=op.groups_used,
        expert_scales=b.vector(op.expert_scales),
    )


def bind_experts(b: GpuBinder, up: GatedProject, down: Project) -> None:
    mixture = _mixture_of(b, up)
    experts = mixture.routing.experts
    list_memory = b.rows(b.temporaries.expert_lists(mixture.routing))
    lists = routing.ExpertLists(list_memory.address, b.temporaries.capacity)
    visit = Visit(_choices(b, up, mixture.routing), lists, range(experts), {})
    if not b.decoding:
        kernel = Kernel(routing.list_assignments, warps=1)
        b.launch("routing", kernel, lambda tokens: (1, experts, 1), choices=visit.choices, lists=lists)
    if _is_streamed(b, up):
        _bind_streamed(b, up, down, visit)
        return
    if _is_cached(b, up):
        assert b.loaded.cache_banks
        visit = replace(visit, stacks=_in_slots(mixture, b.loaded.cache_banks.slot_zero(mixture)))
    bind_gated_project(b, up, visit)
    bind_project(b, down, visit)


def bind_combine(b: GpuBinder, op: Combine) -> None:
    choices = _choices(b, op, op.routing)
    if b.loaded.gpu not in b.loaded.layout.division.expert_devices(op.layer) and not _is_streamed(b, op):
        choices = replace(choices, used=0)  # they are all the CPU's
    b.launch(
        "expert sum",
        Kernel(routing.combine, ROW_WARPS),
        along_rows(op.out.columns),
        source=b.rows(op.source),
        choices=choices,
        out=b.rows(op.out),
        scale=op.scale,
        accumulate=op.accumulate,
    )


def _bind_streamed(b: GpuBinder, up: GatedProject, down: Project, visit: Visit) -> None:
    mixture = _mixture_of(b, up)
    conveyor = b.loaded.conveyor
    assert conveyor
    stream = b.loaded.stream
    size = experts_per_piece(mixture)

    def bind_piece(experts: range) -> None:
        turn = conveyor.next_turn()
        size_bytes = len(experts) * mixture.slot_bytes
        b.add("streaming experts", lambda tokens: conveyor.fill(turn, mixture, experts, stream), link_bytes=size_bytes)
        stacks = _in_slots(mixture, conveyor.buffers[turn] - experts.start * mixture.slot_bytes)
        piece = replace(visit, experts=experts, stacks=stacks)
        bind_gated_project(b, up, piece)
        bind_project(b, down, piece)
        b.add("streaming experts", lambda tokens: conveyor.empty(turn, stream))

    for first in visit.experts[::size]:
        bind_piece(visit.experts[first : first + size])


def _mixture_of(b: GpuBinder, op: Operation) -> Mixture:
    return next(mixture for mixture in b.loaded.layout.mixtures if mixture.layer == op.layer)


def _is_streamed(b: GpuBinder, op: Operation) -> bool:
    return b.kind is Pass.STREAMED and op.layer in b.loaded.layout.division.layer_gpus


def _is_cached(b: GpuBinder, op: Operation) -> bool:
    return op.layer in b.loaded.layout.division.cache_gpus and not _is_streamed(b, op)


def _choices(b: GpuBinder, op: Operation, routed: Routing) -> routing.Choices:
    tables = b.loaded.tables
    slots = tables.on_device(tables.slots[_mixture_of(b, op).index * routed.experts :]) if _is_cached(b, op) else 0
    return routing.Choices(b.rows(routed.choices), routed.used, slots)


def _in_slots(mixture: Mixture, slot_zero: int) -> dict[Linear, Stack]:
    offsets = zip(mixture.linears, mixture.offsets, strict=False)
    return {linear: Stack(slot_zero + offset, mixture.slot_bytes) for linear, offset in offsets}
