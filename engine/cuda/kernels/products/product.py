"""What the products of both phases share: their arguments, their inner sums, and what is done with a result."""

from collections.abc import Sequence
from dataclasses import dataclass

from rigtune.engine.cuda.kernels.activations import activate
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, Rows
from rigtune.engine.cuda.kernels.products.tiles import Group, read_float, read_sub_block
from rigtune.engine.cuda.kernels.routing import Choices
from rigtune.engine.cuda.staging.kernel import ConstantAddress, Float, Int, Long
from rigtune.engine.cuda.staging.values import F32, I32, Memory, Pointer, Value, Variable
from rigtune.engine.model.layouts import (
    CODES_BYTES,
    CODES_SCALE,
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    SUB_BLOCK_COLUMNS,
    TILE_ROWS,
    FloatLayout,
)

_FLOAT_STEP_COLUMNS = 8


@dataclass(frozen=True)
class Matrix:
    """[slots or heads][tiles][tile_bytes]"""

    address: ConstantAddress
    stride_bytes: Long  # from one slot or head to the next
    tiles: Int
    tile_bytes: Int
    columns: Int
    bias: ConstantAddress  # float32[experts or heads][32 * tiles], or none
    activation: Int
    limit: Float


@dataclass(frozen=True)
class Product:
    """out = activation(scale * (matrix @ source + bias)) * factors, or out += that.

    A row of `out` is a token, or an assignment if the product is routed. A stack's tiles count on through its heads.
    """

    source: Rows
    rows_per_source: Int  # of `out`. A token's experts all read its one row
    matrix: Matrix
    choices: Choices
    scale: Float
    factors: Rows  # the gate's results, or no rows
    out: Rows
    accumulate: Int

    @property
    def is_routed(self) -> Value:
        return self.choices.rows.address.is_given

    def weights_of(self, slot: Value, tile: Value) -> Pointer:
        matrix = self.matrix
        start = matrix.address + (slot + tile // matrix.tiles).wide * matrix.stride_bytes
        return start + (tile % matrix.tiles).wide * matrix.tile_bytes.wide

    def input_of(self, weight_type: str, row: Value, tile: Value) -> Pointer:
        source_row = row // self.rows_per_source
        first_column = tile // self.matrix.tiles * self.matrix.columns
        if isinstance(LAYOUTS[weight_type], FloatLayout):
            return self.source.at(source_row, first_column).in_memory(Memory.CONSTANT)
        return self.source.codes_at(source_row, first_column)

    def finish(self, row: Value, expert: Value, tile: Value, sums: Value) -> None:
        matrix = self.matrix
        first_column = tile * TILE_ROWS
        column = first_column + sums.warp.lane
        bias_at = matrix.bias + (expert * matrix.tiles * TILE_ROWS + column) * FLOAT_BYTES
        results = activate(
            (sums + bias_at.load(F32, matrix.bias.is_given)) * self.scale, matrix.activation, matrix.limit
        )
        has_factors = self.factors.address.is_given
        results *= self.factors.read(row, column, mask=has_factors).where(has_factors, 1.0)
        self.out.add_or_write(row, first_column, results, self.accumulate)


def step_count(weight_type: str, columns: Value) -> Value:
    """A step along a tile is one sub-block, or a few columns of floats."""
    if isinstance(LAYOUTS[weight_type], FloatLayout):
        return (columns + (_FLOAT_STEP_COLUMNS - 1)) // _FLOAT_STEP_COLUMNS
    return columns // SUB_BLOCK_COLUMNS


def add_step(
    weight_type: str, tile: Pointer, columns: Value, step: Value, inputs: Sequence[Pointer], totals: Sequence[Variable]
) -> None:
    """Read one step of the weights, and add its product with each input to that input's total."""
    warp = step.warp
    layout = LAYOUTS[weight_type]
    if isinstance(layout, FloatLayout):
        first = step * _FLOAT_STEP_COLUMNS
        own_columns = [first + offset for offset in range(_FLOAT_STEP_COLUMNS)]
        weights = [read_float(layout, tile, at.at_most(columns - 1)).where(at < columns, 0.0) for at in own_columns]
        for source, total in zip(inputs, totals, strict=True):
            activations = (source + first * FLOAT_BYTES).load_run(F32, _FLOAT_STEP_COLUMNS)
            for weight, activation in zip(weights, activations, strict=True):
                total.value = warp.fma(weight, activation, total.value)
        return

    groups = read_sub_block(weight_type, tile, step)
    for source, total in zip(inputs, totals, strict=True):
        codes = source + step * CODES_BYTES
        quads = codes.load_run(I32, QUADS_PER_SUB_BLOCK)
        scales = (codes + CODES_SCALE).load_run(F32, 4)
        for group in groups:
            dot = warp.integer(0)
            for weights_quad, quad in zip(group.quads, quads[group.first_quad :], strict=False):
                dot = warp.dp4a(weights_quad, quad, dot)
            add_scaled(total, dot, group, scales)


def add_scaled(total: Variable, dot: Value, group: Group, activation_scales: Sequence[Value]) -> None:
    """Add a group's sum of products of codes. `activation_scales` are the four floats that follow an input's codes."""
    warp = dot.warp
    step, minus_sum, *minus_half_sums = activation_scales
    if len(group.quads) < QUADS_PER_SUB_BLOCK:
        minus_sum = minus_half_sums[group.first_quad // len(group.quads)]
    total.value = warp.fma(dot.as_float * step, group.scale, warp.fma(group.minimum, minus_sum, total.value))
