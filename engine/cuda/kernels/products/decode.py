"""The product for decoding: a block is one tile times one row, and its warps take turns at the columns.

Rows are the grid's x axis, so the blocks that read one tile run together and share it in the cache. A row's result
does not depend on what else is in the batch.
"""

from rigtune.engine.cuda.kernels.batch import Tokens
from rigtune.engine.cuda.kernels.buffers import sums_over_warps
from rigtune.engine.cuda.kernels.products.product import Product, add_step, step_count
from rigtune.engine.cuda.staging.warp import Warp

DECODE_WARPS = 8
_STEPS_AT_ONCE = 2  # so that enough loads are under way to fill the memory's pipeline


def multiply_row(warp: Warp, tokens: Tokens, product: Product, *, weight_type: str) -> None:
    row = tokens.first * product.choices.used + warp.block[0]
    tile = warp.block[1]
    expert = product.choices.expert_of(row, mask=product.is_routed)
    slot = product.choices.slot_of(expert)
    with warp.when(slot >= 0):
        weights = product.weights_of(slot, tile)
        source = product.input_of(weight_type, row, tile)
        columns = product.matrix.columns
        steps = step_count(weight_type, columns)
        paired_steps = steps // _STEPS_AT_ONCE * _STEPS_AT_ONCE
        total = warp.zeroed()
        with warp.loop(warp.index * _STEPS_AT_ONCE, paired_steps, DECODE_WARPS * _STEPS_AT_ONCE) as first:
            for offset in range(_STEPS_AT_ONCE):
                add_step(weight_type, weights, columns, first + offset, [source], [total])
        with warp.when(paired_steps + warp.index < steps):
            add_step(weight_type, weights, columns, paired_steps + warp.index, [source], [total])
        sums = sums_over_warps(total.value, DECODE_WARPS)
        with warp.when(warp.index.equals(0)):
            product.finish(row, expert, tile, sums)
