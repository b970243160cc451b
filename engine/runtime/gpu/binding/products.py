"""Binds matrix products. Each matrix is one launch, and a gate's results wait in a buffer for those of its partner."""

from dataclasses import dataclass
from typing import NamedTuple

from rigtune.engine.base.units import ceil_div
from rigtune.engine.cuda.cards import MMA_CAPABILITY
from rigtune.engine.cuda.kernels.buffers import LANES_BYTES, NO_ROWS, Rows
from rigtune.engine.cuda.kernels.products import decode, prompt
from rigtune.engine.cuda.kernels.products.product import Matrix, Product
from rigtune.engine.cuda.kernels.routing import Choices, ExpertLists
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.streams import Grid
from rigtune.engine.model.layouts import LAYOUTS, CodeLayout, tile_bytes, tile_count
from rigtune.engine.plan.operands import Buffer, Linear
from rigtune.engine.plan.operations import GatedProject, Project
from rigtune.engine.runtime.gpu.binding.binder import Enqueue, GpuBinder

_RUN_TURNS_OF_AN_EXPERT = 2  # most experts have a run or two, and a block that finds none still takes time


class Stack(NamedTuple):
    """Where a matrix of several experts or heads lies."""

    address: int
    stride_bytes: int


@dataclass(frozen=True)
class Visit:
    """The experts that a product goes through."""

    choices: Choices
    lists: ExpertLists
    experts: range
    stacks: dict[Linear, Stack]  # of the matrices that are not among the GPU's weights


_DENSE = Visit(Choices(NO_ROWS, used=1, slots=0), ExpertLists(address=0, capacity=0), range(1), {})


def bind_project(b: GpuBinder, op: Project, visit: Visit = _DENSE) -> None:
    for linear, out in op.parts:
        enqueue = product_launcher(b, op.source, linear, b.rows(out), visit, op)
        b.add(op.name, enqueue)


def bind_gated_project(b: GpuBinder, op: GatedProject, visit: Visit = _DENSE) -> None:
    gates = b.rows(b.temporaries.gate_results(op))
    b.add(op.name, product_launcher(b, op.source, op.gate, gates, visit))
    b.add(op.name, product_launcher(b, op.source, op.up, b.rows(op.out), visit, factors=gates))


def product_launcher(
    b: GpuBinder,
    source: Buffer,
    linear: Linear,
    out: Rows,
    visit: Visit = _DENSE,
    project: Project | None = None,
    factors: Rows = NO_ROWS,
) -> Enqueue:
    weight = linear.weight
    tiles = tile_count(weight)
    stack = visit.stacks.get(linear) or Stack(b.loaded.weights.address(weight), tiles * tile_bytes(weight))
    matrix = Matrix(
        address=stack.address,
        stride_bytes=stack.stride_bytes,
        tiles=tiles,
        tile_bytes=tile_bytes(weight),
        columns=weight.columns,
        bias=b.vector(linear.bias),
        activation=linear.activation,
        limit=linear.limit,
    )
    used = visit.choices.used
    product = Product(
        source=b.rows(source),
        rows_per_source=used // source.rows_per_token,
        matrix=matrix,
        choices=visit.choices,
        scale=project.scale if project else 1.0,
        factors=factors,
        out=out,
        accumulate=project.accumulate if project else False,
    )
    all_tiles = tiles * (project.heads if project else 1)
    if b.decoding:
        kernel = Kernel(decode.multiply_row, decode.DECODE_WARPS, (weight.type,))
        shared_bytes = decode.DECODE_WARPS * LANES_BYTES
        return b.launcher(kernel, lambda tokens: (tokens * used, all_tiles, 1), shared_bytes, product=product)
    return _prompt_launcher(b, weight.type, product, all_tiles, visit)


def _prompt_launcher(b: GpuBinder, weight_type: str, product: Product, all_tiles: int, visit: Visit) -> Enqueue:
    has_mma = b.loaded.device.card.capability >= MMA_CAPABILITY and isinstance(LAYOUTS[weight_type], CodeLayout)
    most_runs = ceil_div(b.temporaries.capacity, prompt.RUN_ROWS)
    run_turns = most_runs if visit is _DENSE else _RUN_TURNS_OF_AN_EXPERT

    def grid(tokens: int) -> Grid:
        turns_with_work = min(run_turns, ceil_div(tokens, prompt.RUN_ROWS))
        return turns_with_work, ceil_div(all_tiles, prompt.PROMPT_WARPS), len(visit.experts)

    return b.launcher(
        Kernel(prompt.multiply_run, prompt.PROMPT_WARPS, (weight_type, "mma" if has_mma else "plain")),
        grid,
        prompt.PROMPT_SHARED_BYTES,
        product=product,
        all_tiles=all_tiles,
        lists=visit.lists,
        first_expert=visit.experts.start,
        run_turns=run_turns,
    )
