"""Binds matrix products, and the routing that divides them among experts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.expert_cache.executor import Executor
from rigtune.engine.expert_cache.kernels import offload
from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import matmul, routing
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.model.layouts import tile_bytes
from rigtune.engine.plan.operations import Buffer, Combine, GatedProject, Linear, Product, Project, Route, Routing
from rigtune.engine.runtime.cpu.binding.binder import Binder
from rigtune.engine.runtime.cpu.binding.buffers import pack, padded, reads_codes

PROJECT = Kernel(matmul.project, matmul.PROJECT)
GATED_PROJECT = Kernel(matmul.gated_project, matmul.GATED_PROJECT)
ROUTE = Kernel(routing.route, routing.ROUTE)
SORT = Kernel(routing.sort_slots, routing.SORT)
COMBINE = Kernel(routing.combine, routing.COMBINE)
NOTE = Kernel(offload.note, offload.NOTE)
SUBMIT = Kernel(offload.submit, offload.SUBMIT)
WAIT = Kernel(offload.wait, offload.WAIT)


def project(b: Binder, op: Project) -> None:
    parts = np.stack([pack(matmul.PART, matrix=_matrix(b, w), out=b.will_write(out)) for w, out in op.parts])
    tiles = parts["matrix"]["tiles"].sum()
    _add(b, op, PROJECT, parts=b.keep(parts), tiles=tiles, accumulate=op.accumulate, scale=op.scale, heads=op.heads)


def gated_project(b: Binder, op: GatedProject) -> None:
    if op.routing and (gpu := _offloading(b)):
        values: dict[str, Any] = {"exchange": gpu[1], "slots": _cached(b), "used": op.routing.used}
        b.add("GPU submit", SUBMIT, repeated=True, source=op.source, choices=_choices(op.routing), **values)
    _add(b, op, GATED_PROJECT, gate=_matrix(b, op.gate), up=_matrix(b, op.up), out=op.out)


def route(b: Binder, op: Route) -> None:
    choices, used, experts = _choices(op.routing), op.routing.used, op.routing.experts
    b.add(
        "routing",
        ROUTE,
        repeated=b.decoding,
        used=used,
        softmax=op.softmax,
        normalise=op.normalise,
        bias=b.vector(op.bias),
        groups=op.groups,
        groups_used=op.groups_used,
        expert_scales=b.vector(op.expert_scales),
        scratch=b.scratch("router", 3 * 4 * padded(experts)),
        scores=op.scores,
        out=choices,
    )
    b.mixtures_routed += 1
    cache = b.loaded.experts
    assert cache
    log = cache.log[0, b.mixtures_routed - 1].ctypes.data
    b.add("routing", NOTE, repeated=True, log=log, layer_count=len(cache.mixtures), used=used, choices=choices)
    values: dict[str, Any] = {"counts": b.scratch("expert counts", 8 * experts), "grouping": _grouping(b, op.routing)}
    b.add("routing", SORT, repeated=True, experts=experts, used=used, cached=_cached(b), choices=choices, **values)


def combine(b: Binder, op: Combine) -> None:
    values: dict[str, Any] = {"used": op.routing.used, "accumulate": op.accumulate, "scale": op.scale, "answers": 0}
    if gpu := _offloading(b):
        b.add("GPU wait", WAIT, link=gpu[0].link.ctypes.data)
        values["answers"] = gpu[0].answers.address
    b.add(
        "expert sum", COMBINE, cached=_cached(b), source=op.source, choices=_choices(op.routing), out=op.out, **values
    )


def _offloading(b: Binder) -> tuple[Executor, int] | None:
    return b.loaded.experts.offloading(b.mixtures_routed - 1) if b.loaded.experts else None


def _cached(b: Binder) -> int:
    cache = b.loaded.experts
    return cache.policy.slots[b.mixtures_routed - 1].ctypes.data if cache and _offloading(b) else 0


def _add(b: Binder, op: Product, kernel: Kernel, **values: Any) -> None:
    scratch = b.scratch("products", matmul.SCRATCH_BYTES)
    b.add(op.name, kernel, source=op.source, scratch=scratch, grouping=_grouping(b, op.routing), **values)


def _matrix(b: Binder, linear: Linear) -> NDArray[Any]:
    weights = b.loaded.weights
    part = weights.holdings[b.home].slices[linear.weight]
    return pack(
        matmul.MATRIX,
        address=weights.regions[b.home].address + part.offset_bytes,
        first_tile=part.tiles.start,
        tiles=len(part.tiles),
        tile_bytes=tile_bytes(linear.weight),
        columns=linear.weight.columns,
        padded_rows=padded(linear.weight.rows),
        multiply=Kernel(tile_product, weight_type=linear.weight.type).address,
        reads_codes=reads_codes(linear.weight),
        bias=b.vector(linear.bias),
        activation=linear.activation,
        limit=linear.limit,
    )


def _choices(choice: Routing) -> Buffer:
    return Buffer("choices", choice.used * routing.CHOICE.itemsize // 4)


def _grouping(b: Binder, choice: Routing | None) -> NDArray[Any]:
    if choice is None:
        return pack(routing.GROUPING, groups=-1, slots=-1)
    slots = b.tokens * choice.used
    most_groups = min(slots, choice.experts + slots // routing.MAX_GROUP_ROWS)
    groups = b.scratch("groups", 8 + most_groups * routing.GROUP.itemsize)
    return pack(routing.GROUPING, groups=groups, slots=b.scratch("slots", 8 * slots))
