"""The one matrix product: a tile of 32 rows times any number of activation rows, for every layout.

However many rows share a call, each gets the same operations in the same order, and so the same bits.
"""

from collections.abc import Callable
from functools import partial

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.instruction_set import DotProducts
from rigtune.engine.kernels.codegen.prefetch import Prefetch, Trickle
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I32, Int, Pointer, Value, Variable, constant, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET, allow_its_instructions
from rigtune.engine.kernels.weights.panel import PANEL_SUB_BLOCKS, Panel
from rigtune.engine.kernels.weights.passes import Pass, Rows, passes, token_groups
from rigtune.engine.kernels.weights.tile_reading import PackedSubBlock, SubBlock
from rigtune.engine.model.layouts import (
    CODES_BYTES,
    CODES_HALF_SUMS,
    CODES_SCALE,
    CODES_SUM,
    LAYOUTS,
    QUADS_PER_SUB_BLOCK,
    SUB_BLOCK_COLUMNS,
    TILE_ROWS,
    CodeLayout,
    FloatLayout,
)

_PASSES_WORTH_A_PANEL = 2
_PASSES_TO_FETCH_A_PANEL = 4


def tile_product(type_index: int, l1_ahead_bytes: int, l2_ahead_bytes: int, paced: int) -> Callable[..., None]:
    def kernel(tile: Address, columns: int, inputs: Address, count: int, out: Address, out_stride_bytes: int) -> None:
        """`inputs` is Address[count], of rows of floats or of codes. Each gives float32[32], at `out` and on."""
        _multiply(
            type_index, l1_ahead_bytes, l2_ahead_bytes, paced, tile, columns, inputs, count, out, out_stride_bytes
        )

    return kernel


def pair_product(type_index: int, l1_ahead_bytes: int, l2_ahead_bytes: int, paced: int) -> Callable[..., None]:
    def kernel(tile: Address, other: Address, columns: int, codes: Address, out: Address, other_out: Address) -> None:
        """Two quantised tiles times one row. Some processors read two streams of memory faster than one."""
        _multiply_pair(type_index, l1_ahead_bytes, l2_ahead_bytes, paced, tile, other, columns, codes, out, other_out)

    return kernel


@staged
def _multiply(
    type_index: int,
    l1_ahead_bytes: int,
    l2_ahead_bytes: int,
    paced: int,
    tile: Pointer,
    columns: Int,
    inputs: Pointer,
    count: Int,
    out: Pointer,
    out_stride_bytes: Int,
) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    prefetch = Prefetch(l1_ahead_bytes, l2_ahead_bytes, bool(paced))
    rows = Rows(inputs, out, out_stride_bytes)
    registers = 1
    done = count.like(0)
    if isinstance(layout, CodeLayout):
        registers = TARGET.operand_count(layout.code_bits)
        if layout.index_bits or not TARGET.has_idle_pipes:
            whole_passes = count // TARGET.tokens
            done = done.where(whole_passes < _PASSES_WORTH_A_PANEL, whole_passes * TARGET.tokens)
            _multiply_by_panels(name, layout, tile, columns, rows, done)

    for group in token_groups(done, count):
        with passes(rows, *group, registers) as work:
            if isinstance(layout, FloatLayout):
                _sum_floats(layout, tile, columns, prefetch, work)
            else:
                _sum_codes(name, layout, columns, prefetch, {tile: work})


@staged
def _multiply_pair(
    type_index: int,
    l1_ahead_bytes: int,
    l2_ahead_bytes: int,
    paced: int,
    tile: Pointer,
    other: Pointer,
    columns: Int,
    codes: Pointer,
    out: Pointer,
    other_out: Pointer,
) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    assert isinstance(layout, CodeLayout)
    strips = [columns.like(row) for row in range(0, TILE_ROWS, LANES)]
    zeros = constant(tile, F32, 0.0, LANES)
    tiles = {each: Pass([codes], strips, [[Variable(zeros) for _ in strips]]) for each in (tile, other)}
    _sum_codes(name, layout, columns, Prefetch(l1_ahead_bytes, l2_ahead_bytes, bool(paced)), tiles)
    for results, work in zip((out, other_out), tiles.values(), strict=True):
        for strip, total in zip(strips, work.totals[0], strict=True):
            (results + strip * FLOAT_BYTES).store(total.value)


def _sum_floats(layout: FloatLayout, tile: Pointer, columns: Value, prefetch: Prefetch, work: Pass) -> None:
    column_bytes = layout.tile_bytes(1)
    with loop(columns) as column:
        start = tile + column * column_bytes
        prefetch.ahead_of(start, column_bytes)
        weights = [simd.load_floats(layout, start + strip * layout.weight_bytes, LANES) for strip in work.strips]
        for source, token_totals in zip(work.sources, work.totals, strict=True):
            activation = (source + column * FLOAT_BYTES).load(F32)
            for weight, total in zip(weights, token_totals, strict=True):
                total.value = simd.fma(weight, activation, total.value)


def _sum_codes(name: str, layout: CodeLayout, columns: Value, prefetch: Prefetch, tiles: dict[Pointer, Pass]) -> None:
    """Several tiles take turns, a sub-block each."""
    with loop(columns // layout.block_columns) as block_index:
        blocks = [tile + block_index * layout.block_bytes for tile in tiles]
        for block in blocks:
            prefetch.ahead_of(block, layout.block_header_bytes)
        with loop(columns.like(layout.sub_blocks_per_block)) as index:
            for block, work in zip(blocks, tiles.values(), strict=True):
                start = block + layout.block_header_bytes + index * layout.sub_block_bytes
                before_quad = partial(prefetch.ahead_of, start, layout.sub_block_bytes, turns=QUADS_PER_SUB_BLOCK)
                packed = PackedSubBlock(name, layout, block, start)
                _add_sub_block(layout, packed, block_index * layout.sub_blocks_per_block + index, work, before_quad)


def _multiply_by_panels(name: str, layout: CodeLayout, tile: Pointer, columns: Value, rows: Rows, count: Value) -> None:
    panel = Panel(layout, count)
    packed_bytes = layout.tile_bytes(PANEL_SUB_BLOCKS * SUB_BLOCK_COLUMNS) // PANEL_SUB_BLOCKS  # of a sub-block
    sub_blocks = (columns // SUB_BLOCK_COLUMNS).where(count.like(0) < count, 0)
    with loop(sub_blocks, PANEL_SUB_BLOCKS) as first:
        left = sub_blocks - first
        held = left.where(left < PANEL_SUB_BLOCKS, PANEL_SUB_BLOCKS)
        with loop(held) as index:
            panel.fill(index, PackedSubBlock.of(name, layout, tile, first + index))
        # The next panel's weights arrive while the tokens pass over this one.
        next_panel = Trickle(tile + (first + held) * packed_bytes, PANEL_SUB_BLOCKS * packed_bytes)
        registers = TARGET.operand_count(layout.code_bits)
        with passes(rows, count.like(0), count, TARGET.tokens, registers, first < 1) as work, loop(held) as index:
            next_panel.fetch(packed_bytes // _PASSES_TO_FETCH_A_PANEL)
            _add_sub_block(layout, panel.sub_block(index), first + index, work, start_sums=TARGET.panel_products)


def _add_sub_block(
    layout: CodeLayout,
    weights: SubBlock,
    index: Value,
    work: Pass,
    before_quad: Callable[[int], None] = lambda quad: None,
    start_sums: Callable[..., DotProducts] = TARGET.products,
) -> None:
    """Sum the products of each group's codes as integers, and then apply its scales once."""
    allow_its_instructions(index)
    activations = [source + index * CODES_BYTES for source in work.sources]
    zeros = constant(index, I32, 0, LANES)
    zero_code = layout.zero_code - TARGET.code_offset(layout.code_bits)
    quads_per_group = layout.group_columns // 4
    for group in range(layout.groups_per_sub_block):
        dots = start_sums(zeros, layout.code_bits, activations, len(work.strips))
        for quad in range(group * quads_per_group, (group + 1) * quads_per_group):
            before_quad(quad)
            dots.add([weights.operands(strip, quad) for strip in work.strips], quad)

        scales = [weights.scales(strip, group) for strip in work.strips]
        sum_offset = CODES_SUM if layout.groups_per_sub_block == 1 else CODES_HALF_SUMS + FLOAT_BYTES * group
        for token, (token_codes, token_totals) in enumerate(zip(activations, work.totals, strict=True)):
            step = (token_codes + CODES_SCALE).load(F32)
            minus_sum = (token_codes + sum_offset).load(F32).spread(LANES)
            for strip, ((scale, minimum), total) in enumerate(zip(scales, token_totals, strict=True)):
                products = dots.total(token, strip).convert("sitofp", F32)
                if minimum is not None:
                    total.value = simd.fma(products * step, scale, simd.fma(minimum, minus_sum, total.value))
                elif zero_code:
                    total.value = simd.fma(simd.fma(products, step, minus_sum * float(zero_code)), scale, total.value)
                else:
                    total.value = simd.fma(products * step, scale, total.value)
