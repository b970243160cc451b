"""The one matrix product: a tile of 32 rows times any number of activation rows, for every layout."""

from collections.abc import Callable
from functools import reduce
from operator import or_

from rigtune.engine.kernels.codegen import simd
from rigtune.engine.kernels.codegen.prefetch import prefetch_ahead
from rigtune.engine.kernels.codegen.simd import LANES, QuadSums
from rigtune.engine.kernels.codegen.staging import F32, I8, I16, I32, I64, Int, Pointer, Value, Variable, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.vectors import CODES_BYTES, CODES_HALF_SUMS, CODES_SCALE, CODES_SUM
from rigtune.engine.kernels.weights.code_books import book, final_codes
from rigtune.engine.model.layouts import HALF_FIELD_BYTES, LAYOUTS, QUADS_PER_STEP, TILE_ROWS, CodeLayout, FloatLayout

# A strip is the rows of a tile that one register holds, named by its first row. Totals are indexed [token][strip].
Totals = list[list[Variable]]


def tile_product(type_index: int) -> Callable[..., None]:
    def kernel(tile: int, columns: int, inputs: int, count: int, out: int, out_stride_bytes: int) -> None:
        """Multiply by the `count` rows whose addresses are listed at `inputs`, giving 32 floats for each."""
        _multiply(type_index, tile, columns, inputs, count, out, out_stride_bytes)

    return kernel


@staged
def _multiply(
    type_index: int, tile: Pointer, columns: Int, inputs: Pointer, count: Int, out: Pointer, out_stride_bytes: Int
) -> None:
    name, layout = list(LAYOUTS.items())[type_index]
    registers = 1 if isinstance(layout, FloatLayout) else QuadSums.registers(layout.code_bits)
    tokens, done = TARGET.tokens, count.like(0)
    while tokens:  # as many tokens at once as fit in registers, then the remainder in halves
        rows = min(TILE_ROWS, LANES * TARGET.accumulators // (tokens * registers))
        span = (count - done) // tokens * tokens
        with loop(span, tokens) as index, loop(count.like(TILE_ROWS), rows) as first_row:
            indices = [done + index + token for token in range(tokens)]
            sources = [Pointer.at((inputs + index * 8).load(I64)) for index in indices]
            strips = [first_row + row for row in range(0, rows, LANES)]
            totals = [[Variable(simd.constant(tile, F32, 0.0, LANES)) for _ in strips] for _ in sources]
            if isinstance(layout, FloatLayout):
                _sum_floats(layout, tile, columns, sources, strips, totals)
            else:
                _sum_codes(name, layout, tile, columns, sources, strips, totals)
            for index, token_totals in zip(indices, totals, strict=True):
                for strip, total in zip(strips, token_totals, strict=True):
                    (out + index * out_stride_bytes + strip * 4).store(total.value)
        tokens, done = tokens // 2, done + span


def _sum_floats(
    layout: FloatLayout, tile: Pointer, columns: Value, sources: list[Pointer], strips: list[Value], totals: Totals
) -> None:
    with loop(columns) as column:
        at = tile + column * layout.tile_bytes(1)
        prefetch_ahead(at, layout.tile_bytes(1))
        weights = [simd.load_floats(layout, at + strip * layout.weight_bytes, LANES) for strip in strips]
        for source, token_totals in zip(sources, totals, strict=True):
            activation = (source + column * 4).load(F32)
            for weight, total in zip(weights, token_totals, strict=True):
                total.value = simd.fma(weight, activation, total.value)


def _sum_codes(
    name: str,
    layout: CodeLayout,
    tile: Pointer,
    columns: Value,
    sources: list[Pointer],
    strips: list[Value],
    totals: Totals,
) -> None:
    quads_per_group = layout.group_columns // 4
    with loop(columns // layout.block_columns) as block_index:
        block = tile + block_index * layout.block_bytes
        prefetch_ahead(block, layout.block_header_bytes)
        with loop(columns.like(layout.steps_per_block)) as step_index:
            step = block + layout.block_header_bytes + step_index * layout.step_bytes
            offset = (block_index * layout.steps_per_block + step_index) * CODES_BYTES
            activations = [source + offset for source in sources]
            for group in range(layout.groups_per_step):
                sums = [[QuadSums(tile, layout.code_bits) for _ in strips] for _ in sources]
                for quad in range(group * quads_per_group, (group + 1) * quads_per_group):
                    prefetch_ahead(step, layout.step_bytes, quad, QUADS_PER_STEP)
                    if 4 * quad % layout.index_columns == 0:
                        entries = [_load_entry(name, layout, step, strip, quad) for strip in strips]
                    codes = [
                        final_codes(name, _load_planes(layout, step + strip * 4, quad), entry, quad)
                        for strip, entry in zip(strips, entries, strict=True)
                    ]
                    for at, token_sums in zip(activations, sums, strict=True):
                        spread = (at + 4 * quad).load(I32).spread(LANES)
                        for strip_codes, strip_sums in zip(codes, token_sums, strict=True):
                            strip_sums.add(strip_codes, spread)

                factors = step + group * layout.group_factor_bytes
                scales = [_load_scales(layout, block, factors, strip) for strip in strips]
                sum_offset = CODES_SUM if layout.groups_per_step == 1 else CODES_HALF_SUMS + 4 * group
                for at, token_sums, token_totals in zip(activations, sums, totals, strict=True):
                    activation_scale, minus_sum = (at + CODES_SCALE).load(F32), (at + sum_offset).load(F32)
                    for (scale, minimum), strip_sums, total in zip(scales, token_sums, token_totals, strict=True):
                        dot = strip_sums.total().convert("sitofp", F32) * activation_scale
                        total.value = simd.fma(dot, scale, simd.fma(minimum, minus_sum, total.value))


def _load_entry(name: str, layout: CodeLayout, step: Pointer, strip: Value, quad: int) -> Value | None:
    if not layout.index_bits:
        return None
    place, width = 4 * quad // layout.index_columns, layout.high_index_bits
    index = (step + (layout.indices_offset + place * TILE_ROWS) + strip).load(I8, LANES).convert("zext", I32)
    if width:
        field, shift = divmod(place * width, 8)
        high = (step + (layout.high_bits_offset + field * TILE_ROWS) + strip).load(I8, LANES).convert("zext", I32)
        index |= (high << (8 - shift)) & ((2**width - 1) << 8)
    return simd.gather(book(name), index)


def _load_planes(layout: CodeLayout, step: Pointer, quad: int) -> Value | None:
    def piece(offset: int, shift: int, width: int, place: int) -> Value:
        word = (step + offset).load(I32, LANES)
        moved = word >> (shift - place) if shift >= place else word << (place - shift)
        return moved & simd.each_byte((2**width - 1) << place)

    return reduce(or_, (piece(*where) for where in layout.pieces(quad))) if layout.planes else None


def _load_scales(layout: CodeLayout, block: Pointer, factors: Pointer, strip: Value) -> tuple[Value, Value]:
    """Return scale and minimum such that a weight of this group is scale * code - minimum."""

    def factor(index: int) -> Value | float:
        if layout.factor_bits == 8:
            return (factors + strip + index * TILE_ROWS).load(I8, LANES).convert("sext", I32).convert("sitofp", F32)
        if layout.odd_factors:
            pairs = (factors + strip % 16).load(I8, LANES).convert("zext", I32)
            return ((((pairs >> (strip // 16 * 4).convert("trunc", I32)) & 15) << 1) | 1).convert("sitofp", F32)
        if layout.factor_bits == 4:
            return (((factors + strip).load(I8, LANES).convert("zext", I32) >> 4 * index) & 15).convert("sitofp", F32)
        return 1.0

    if layout.exponent_scale:
        scale = simd.from_exponents((block + strip).load(I8, LANES))
    else:
        scale = simd.from_halves((block + strip * 2).load(I16, LANES)) * factor(0) * float(layout.unit)
    if layout.minimums:
        return scale, simd.from_halves((block + HALF_FIELD_BYTES + strip * 2).load(I16, LANES)) * factor(1)
    return scale, scale * float(layout.zero_code)
