"""The two products with a KV cache of 16-bit integers. They take the arguments of `tile_product`."""

from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, HALF_BYTES, Address
from rigtune.engine.kernels.codegen.simd import LANES
from rigtune.engine.kernels.codegen.staging import F32, I32, Int, Pointer, Value, Variable, constant, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.weights.passes import Pass, Rows, passes, token_groups
from rigtune.engine.model.kv_layout import KEY_STEPS_BYTES
from rigtune.engine.model.layouts import WORD_FIELD_BYTES

_PAIR_BYTES = 2 * HALF_BYTES


def multiply_i16_keys(
    tile: Address, columns: int, queries: Address, count: int, out: Address, stride_bytes: int
) -> None:
    """A query is int16[columns], and then its step."""
    _multiply_keys(tile, columns // 2, queries, count, out, stride_bytes)


def multiply_i16_values(
    tile: Address, columns: int, weights: Address, count: int, out: Address, stride_bytes: int
) -> None:
    """After an odd number of columns, each row of weights must have a zero."""
    _multiply_values(tile, (columns + 1) // 2, weights, count, out, stride_bytes)


@staged
def _multiply_keys(tile: Pointer, pairs: Int, queries: Pointer, count: Int, out: Pointer, stride_bytes: Int) -> None:
    TARGET.prefetch.ahead_of(tile, KEY_STEPS_BYTES)
    for group in token_groups(count.like(0), count):
        with passes(Rows(queries, out, stride_bytes), *group, TARGET.word_sum_registers) as work:
            _sum_pairs(tile + KEY_STEPS_BYTES, pairs, work)
            key_steps = [(tile + strip * FLOAT_BYTES).load(F32, LANES) for strip in work.strips]
            for query, totals in zip(work.sources, work.totals, strict=True):
                query_step = (query + pairs * _PAIR_BYTES).load(F32)
                for steps, total in zip(key_steps, totals, strict=True):
                    total.value = total.value * steps * query_step


@staged
def _multiply_values(tile: Pointer, pairs: Int, weights: Pointer, count: Int, out: Pointer, stride_bytes: Int) -> None:
    for group in token_groups(count.like(0), count):
        with passes(Rows(weights, out, stride_bytes), *group, TARGET.word_sum_registers) as work:
            _sum_pairs(tile, pairs, work)


def _sum_pairs(tile: Pointer, pairs: Value, work: Pass) -> None:
    zeros = constant(tile, I32, 0, LANES * TARGET.word_sum_registers)
    sums = [[Variable(zeros) for _ in work.strips] for _ in work.sources]
    with loop(pairs) as pair:
        start = tile + pair * WORD_FIELD_BYTES
        TARGET.prefetch.ahead_of(start, WORD_FIELD_BYTES)
        stored = [(start + strip * _PAIR_BYTES).load(I32, LANES) for strip in work.strips]
        for source, token_sums in zip(work.sources, sums, strict=True):
            codes = (source + pair * _PAIR_BYTES).load(I32).spread(LANES)
            for words, running in zip(stored, token_sums, strict=True):
                running.value = TARGET.add_word_products(running.value, words, codes)

    for token_sums, token_totals in zip(sums, work.totals, strict=True):
        for running, total in zip(token_sums, token_totals, strict=True):
            whole = running.value
            if whole.lanes > LANES:
                whole = whole.pick(range(0, whole.lanes, 2)) + whole.pick(range(1, whole.lanes, 2))
            total.value = whole.convert("sitofp", F32)
