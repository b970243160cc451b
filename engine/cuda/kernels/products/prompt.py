"""The product for prompts: a warp is one tile times a run of 16 rows, so that it unpacks each weight once for all.

The grid's x axis takes turns at the runs, y is the tiles, and z the experts.
"""

from collections.abc import Callable
from dataclasses import replace

from rigtune.engine.cuda.kernels.batch import Tokens
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, LANES_BYTES
from rigtune.engine.cuda.kernels.products.product import Product, add_scaled, add_step, step_count
from rigtune.engine.cuda.kernels.products.tiles import read_sub_block
from rigtune.engine.cuda.kernels.routing import ExpertLists
from rigtune.engine.cuda.staging.kernel import Int
from rigtune.engine.cuda.staging.values import F32, I32, Pointer, Value
from rigtune.engine.cuda.staging.warp import Warp
from rigtune.engine.model.layouts import CODES_BYTES, CODES_SCALE, QUADS_PER_SUB_BLOCK

PROMPT_WARPS = 4
RUN_ROWS = 16
# A warp's shared memory holds fields of a word for each row of the tile. The gap spreads them over the banks.
_FIELD_BYTES = LANES_BYTES + 32
_WARP_SHARED_BYTES = RUN_ROWS * _FIELD_BYTES
PROMPT_SHARED_BYTES = PROMPT_WARPS * _WARP_SHARED_BYTES
_MMA_INPUTS = 8
_MMA_QUADS = 4

InputOf = Callable[[Value], Pointer]  # by an index in the run


def multiply_run(
    warp: Warp,
    tokens: Tokens,
    product: Product,
    all_tiles: Int,
    lists: ExpertLists,
    first_expert: Int,
    run_turns: Int,  # the grid's x axis
    *,
    weight_type: str,
    instruction: str,  # "mma", or "plain"
) -> None:
    tile = warp.block[1] * PROMPT_WARPS + warp.index
    expert = first_expert + warp.block[2]
    slot = product.choices.slot_of(expert)
    is_routed = product.is_routed
    count = lists.count_at(expert).load(I32, is_routed).where(is_routed, tokens.end - tokens.first)
    fields = warp.shared + warp.index * _WARP_SHARED_BYTES
    add_up = _sum_on_tensor_cores if instruction == "mma" else _sum_plainly

    with (
        warp.when((tile < all_tiles) & (slot >= 0)),
        warp.loop(warp.block[0] * RUN_ROWS, count, run_turns * RUN_ROWS) as first,
    ):

        def row_of(index: Value) -> Value:
            """A short run repeats its last row."""
            listed = (first + index).at_most(count - 1)
            return lists.entry_at(expert, listed).load(I32, is_routed).where(is_routed, tokens.first + listed)

        def input_of(index: Value) -> Pointer:
            return product.input_of(weight_type, row_of(index), tile)

        add_up(weight_type, product.weights_of(slot, tile), product.matrix.columns, input_of, fields)
        warp.converge()
        with warp.loop(0, (count - first).at_most(RUN_ROWS)) as index:
            sums = (fields + index * _FIELD_BYTES + warp.lane * FLOAT_BYTES).load(F32)
            product.finish(row_of(index), expert, tile, sums)
        warp.converge()


def _sum_plainly(weight_type: str, weights: Pointer, columns: Value, input_of: InputOf, fields: Pointer) -> None:
    """Leave a field of sums for each input."""
    warp = columns.warp
    inputs = [input_of(warp.integer(index)) for index in range(RUN_ROWS)]
    totals = [warp.zeroed() for _ in inputs]
    with warp.loop(0, step_count(weight_type, columns)) as step:
        add_step(weight_type, weights, columns, step, inputs, totals)
    for index, total in enumerate(totals):
        (fields + index * _FIELD_BYTES + warp.lane * FLOAT_BYTES).store(total.value)


def _sum_on_tensor_cores(
    weight_type: str, weights: Pointer, columns: Value, input_of: InputOf, fields: Pointer
) -> None:
    """The same by `mma`. Weights are unpacked a row to a lane, and change lanes through the fields.

    `mma` does not care which rows it is given. So lane (g, q) takes rows 4g to 4g + 3, which are one load, as two
    pairs. For each 8 inputs it feeds quad q of input g, and gets the sums of inputs 2q and 2q + 1.
    """
    warp = columns.warp
    g = warp.lane // 4
    q = warp.lane % 4
    own_rows = fields + g * (4 * FLOAT_BYTES)
    eights = range(0, RUN_ROWS, _MMA_INPUTS)
    fed = [input_of(g + first) for first in eights]
    summed_indices = [q * 2 + (first + which) for first in eights for which in range(2)]
    summed = [input_of(index) for index in summed_indices]
    totals = [[warp.zeroed() for _ in range(4)] for _ in summed]  # [input][row]

    with warp.loop(0, step_count(weight_type, columns)) as step:
        groups = read_sub_block(weight_type, weights, step)
        unpacked = [quad for group in groups for quad in group.quads]
        unpacked += [value for group in groups for value in (group.scale, group.minimum)]
        for field, value in enumerate(unpacked):
            (fields + field * _FIELD_BYTES + warp.lane * FLOAT_BYTES).store(value)
        warp.converge()

        activation_scales = [(source + step * CODES_BYTES + CODES_SCALE).load_run(F32, 4) for source in summed]
        for number, group in enumerate(groups):
            dots = [[warp.integer(0)] * 4 for _ in summed]
            for first_quad in range(group.first_quad, group.first_quad + len(group.quads), _MMA_QUADS):
                rows = (own_rows + (q + first_quad) * _FIELD_BYTES).load_run(I32, 4)
                for eight, source in enumerate(fed):
                    quad = (source + step * CODES_BYTES + (q + first_quad) * 4).load(I32)
                    _add_products(rows, quad, dots[2 * eight], dots[2 * eight + 1])

            scales_at = own_rows + (QUADS_PER_SUB_BLOCK + 2 * number) * _FIELD_BYTES
            scales = scales_at.load_run(F32, 4)
            minimums = (scales_at + _FIELD_BYTES).load_run(F32, 4)
            for row in range(4):
                of_row = replace(group, scale=scales[row], minimum=minimums[row])
                for index in range(len(summed)):
                    add_scaled(totals[index][row], dots[index][row], of_row, activation_scales[index])
        warp.converge()

    for own_input, by_row in zip(summed_indices, totals, strict=True):
        (own_rows + own_input * _FIELD_BYTES).store(*(total.value for total in by_row))


def _add_products(rows: list[Value], quad: Value, even: list[Value], odd: list[Value]) -> None:
    """`even` and `odd` are the sums, by row, of this lane's two inputs."""
    for upper, lower in ((0, 1), (2, 3)):
        sums = [even[upper], odd[upper], even[lower], odd[lower]]
        even[upper], odd[upper], even[lower], odd[lower] = quad.warp.mma([rows[upper], rows[lower]], quad, sums)
