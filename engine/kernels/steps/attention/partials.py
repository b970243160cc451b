"""A partial result is one query's progress through a softmax.

It is float32[padded_value_columns] for its weighted sum of values, an exponent, and the sum of the weights. Both sums
are to be multiplied by two to that exponent, which is whole, so that rescaling one rounds nothing. Both phases make
one for each split, and merge those in the order of the splits, so they give the same bits.
"""

import math

from numba import float32

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import floats_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.attention import softmax
from rigtune.engine.kernels.steps.attention.arguments import AttentionArguments
from rigtune.engine.kernels.steps.attention.heads import copy_padded
from rigtune.engine.kernels.steps.buffers import float_address, write_row
from rigtune.engine.kernels.threads.worker import Worker

# After a partial result's values.
EXPONENT = 0
SUM = 1
_LN_2 = math.log(2)


@compiled
def empty_partials(args: AttentionArguments, partials: Address, count: int) -> None:
    for index in range(count):
        partial = partials + index * args.partial_bytes
        vectors.fill(partial, 0.0, args.padded_value_columns)
        floats_at(partial)[args.padded_value_columns + EXPONENT] = softmax.NO_SCORE
        floats_at(partial)[args.padded_value_columns + SUM] = 0


@compiled
def merge_partials(args: AttentionArguments, totals: Address, partials: Address, count: int) -> None:
    """An empty one changes nothing."""
    columns = args.padded_value_columns
    for offset in range(0, count * args.partial_bytes, args.partial_bytes):
        total = floats_at(totals + offset + FLOAT_BYTES * columns)
        added = floats_at(partials + offset + FLOAT_BYTES * columns)
        exponent = max(total[EXPONENT], added[EXPONENT])
        total_share = softmax.two_to_the(total[EXPONENT] - exponent)
        added_share = softmax.two_to_the(added[EXPONENT] - exponent)
        total[EXPONENT] = exponent
        total[SUM] = total[SUM] * total_share + added[SUM] * added_share
        vectors.blend(totals + offset, total_share, partials + offset, added_share, columns)


@compiled
def write_result(worker: Worker, args: AttentionArguments, token: int, head: int, merged: Address) -> None:
    """`merged` is overwritten."""
    tail = floats_at(merged + FLOAT_BYTES * args.padded_value_columns)
    total = tail[SUM]
    if args.sinks:
        total += vectors.exp(floats_at(args.sinks)[head] - tail[EXPONENT] * _LN_2)
    vectors.scale(merged, merged, float32(1 / total), args.padded_value_columns)
    columns = args.value_columns
    if columns == args.padded_value_columns:
        write_row(worker, args.out, token, head * columns, merged, columns)
    else:
        copy_padded(float_address(worker, args.out, token, head * columns), merged, columns, columns)
