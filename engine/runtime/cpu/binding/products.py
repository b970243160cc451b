"""Binds matrix products, and the routing that divides them among the experts that no GPU has cached."""

from dataclasses import replace

from rigtune.engine.base.units import ceil_div
from rigtune.engine.expert_cache.kernels import log
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, INT_BYTES, Address, table_of
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import matmul, routing
from rigtune.engine.kernels.weights.tile_product import pair_product, tile_product
from rigtune.engine.model.layouts import tile_bytes, tile_count
from rigtune.engine.plan.operands import Buffer, Linear, Routing
from rigtune.engine.plan.operations import Combine, GatedProject, Operation, Project, Route
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.cpu.binding.binder import Binder
from rigtune.engine.runtime.cpu.binding.buffers import padded, reads_codes
from rigtune.engine.runtime.cpu.reading import Reading

_LEAST_BAND_COLUMNS = 256
_MOST_ROUTER_TASKS = 64  # enough readers to keep any memory busy. More would only lengthen the sum


def bind_project(b: Binder, op: Project) -> None:
    if op.is_router:
        _bind_router(b, op)
    else:
        _add_product(b, op, [matmul.Part(matrix=_matrix(b, linear), out=b.write(out)) for linear, out in op.parts])


def _bind_router(b: Binder, op: Project) -> None:
    """Its few tiles would keep few workers busy, so each is cut into bands of columns, which go as a stack's heads."""
    count = _band_count([linear.weight for linear in op.linears])
    products = {out: b.temporary(Buffer(f"bands of {out.name}", count * padded(out.columns))) for out in op.writes}
    parts = [matmul.Part(matrix=_bands(b, lin.weight, count), out=b.write(products[out])) for lin, out in op.parts]
    _add_product(b, replace(op, heads=count), parts)
    for linear, out in op.parts:
        arguments = routing.AddBandsArguments(
            bands=b.read(products[out]),
            out=b.write(out, b.decoding),
            bias=b.vector(linear.bias),
            activation=linear.activation,
            limit=linear.limit,
        )
        b.add("routing", routing.add_bands, arguments, repeated=b.decoding)


def _band_count(matrices: list[Tensor]) -> int:
    """It decides the order of a sum, and so may depend on nothing but the model."""
    if any(map(reads_codes, matrices)):
        return 1
    columns = matrices[0].columns
    most = min(columns // _LEAST_BAND_COLUMNS, _MOST_ROUTER_TASKS // sum(map(tile_count, matrices)))
    return max((count for count in range(1, most + 1) if columns % count == 0), default=1)


def _bands(b: Binder, weight: Tensor, count: int) -> matmul.Matrix:
    whole = _matrix(b, Linear(weight))
    band_bytes = whole.tile_bytes // count
    return replace(whole, columns=whole.columns // count, tile_bytes=band_bytes, expert_stride_bytes=band_bytes)


def _add_product(b: Binder, op: Project, parts: list[matmul.Part]) -> None:
    arguments = matmul.ProjectArguments(
        source=b.read(op.source),
        parts=b.keep(table_of(parts)),
        tasks=sum(part.matrix.tasks for part in parts),
        heads=op.heads,
        runs=_runs(b, op.routing),
        scale=op.scale,
        accumulate=op.accumulate,
        scratch=b.scratch("products", matmul.SCRATCH_BYTES),
    )
    b.add(op.name, matmul.project, arguments, reads_weights=True, read_ahead=matmul.read_ahead_of_project)


def bind_gated_project(b: Binder, op: GatedProject) -> None:
    if op.routing:
        _log_and_sort(b, op, op.routing)
    arguments = matmul.GatedProjectArguments(
        source=b.read(op.source),
        gate=_matrix(b, op.gate),
        up=_matrix(b, op.up),
        out=b.write(op.out),
        runs=_runs(b, op.routing),
        scratch=b.scratch("products", matmul.SCRATCH_BYTES),
    )
    read_ahead = None if op.routing else matmul.read_ahead_of_gated_project
    b.add(op.name, matmul.gated_project, arguments, reads_weights=True, read_ahead=read_ahead)


def bind_route(b: Binder, op: Route) -> None:
    choosing = routing.RouteArguments(
        scores=b.read(op.scores),
        choices=b.write(op.routing.choices, b.decoding),
        used=op.routing.used,
        softmax=op.softmax,
        normalise=op.normalise,
        bias=b.vector(op.bias),
        groups=op.groups,
        groups_used=op.groups_used,
        expert_scales=b.vector(op.expert_scales),
        rows=b.scratch("router", 3 * FLOAT_BYTES * padded(op.routing.experts)),
    )
    b.add("routing", routing.route, choosing, repeated=b.decoding)


def _log_and_sort(b: Binder, op: Operation, routed: Routing) -> None:
    """Apart from the choosing, which a GPU may have done."""
    cache = b.loaded.expert_cache
    assert cache
    logging = log.LogArguments(
        choices=b.read(routed.choices),
        used=routed.used,
        log=cache.log[0, cache.mixture_index(op.layer)].ctypes.data,
        token_stride_bytes=cache.log.strides[0],
    )
    b.add("routing", log.log_choices, logging, repeated=True)
    sorting = routing.SortArguments(
        choices=b.read(routed.choices),
        by_expert=_by_expert(b, routed),
        experts=routed.experts,
        used=routed.used,
        cache_slots=_cache_slots(b, op),
        counts=b.scratch("expert counts", INT_BYTES * routed.experts),
    )
    b.add("routing", routing.sort_by_expert, sorting, repeated=True)


def bind_combine(b: Binder, op: Combine) -> None:
    arguments = routing.CombineArguments(
        source=b.read(op.source),
        choices=b.read(op.routing.choices),
        out=b.write(op.out),
        used=op.routing.used,
        scale=op.scale,
        accumulate=op.accumulate,
        cache_slots=_cache_slots(b, op),
    )
    b.add("expert sum", routing.combine, arguments)


def _cache_slots(b: Binder, op: Operation) -> Address:
    assert b.loaded.expert_cache
    return b.loaded.expert_cache.slots_address(op.layer)


def reads_in_pairs(matrix: Tensor, reading: Reading) -> bool:
    return reading.streams == 2 and reads_codes(matrix)


def _matrix(b: Binder, linear: Linear) -> matmul.Matrix:
    weights = b.loaded.weights
    held = weights.home_layouts[b.home].slices[linear.weight]
    is_paired = b.decoding and reads_in_pairs(linear.weight, b.loaded.reading)
    prefetch = b.loaded.reading.prefetch
    return matmul.Matrix(
        address=weights.regions[b.home].address + held.offset_bytes,
        first_tile=held.tiles.start,
        tiles=len(held.tiles),
        tile_bytes=tile_bytes(linear.weight),
        tile_stride_bytes=tile_bytes(linear.weight),
        expert_stride_bytes=len(held.tiles) * tile_bytes(linear.weight),
        columns=linear.weight.columns,
        padded_rows=padded(linear.weight.rows),
        multiply=Kernel(tile_product, linear.weight.type, prefetch).address,
        multiply_pair=Kernel(pair_product, linear.weight.type, prefetch).address if is_paired else 0,
        tasks=ceil_div(len(held.tiles), 2) if is_paired else len(held.tiles),
        reads_codes=reads_codes(linear.weight),
        bias=b.vector(linear.bias),
        activation=linear.activation,
        limit=linear.limit,
    )


def _runs(b: Binder, routed: Routing | None) -> matmul.Runs:
    if routed:
        return matmul.Runs(routed=True, by_expert=_by_expert(b, routed))
    return matmul.Runs(routed=False, by_expert=routing.SortedAssignments(assignments=0, runs=0))


def _by_expert(b: Binder, routed: Routing) -> routing.SortedAssignments:
    assignments = b.capacity * routed.used
    most_runs = min(assignments, routed.experts + assignments // routing.MAX_RUN_ROWS)
    return routing.SortedAssignments(
        assignments=b.scratch("assignments", INT_BYTES * assignments),
        runs=b.scratch("expert runs", INT_BYTES + most_runs * routing.ExpertRun.dtype.itemsize),
    )
