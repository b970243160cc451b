"""The steps that work on each token's row alone. `plan/operations.py` gives their formulas."""

import math

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import floats_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record, Scratch
from rigtune.engine.kernels.steps.buffers import BufferView, float_address, inverse_rms, row_address, write_row
from rigtune.engine.kernels.threads.tasks import my_share
from rigtune.engine.kernels.threads.worker import Worker


class NormaliseArguments(Record):
    source: BufferView  # [tokens][groups * columns]
    out: BufferView  # the same
    groups: int
    weights: Address  # float32[columns], or [groups][columns]
    weight_stride: int  # in floats, from one group's weights to the next. 0 if they share them
    epsilon: float
    scale: float
    accumulate: bool
    out_scale: Address  # float32[1], or none
    row: Scratch  # float32[padded columns]


def normalise(worker: Worker, args: NormaliseArguments) -> None:
    result = worker.private + args.row
    columns = args.source.columns // args.groups
    padded_columns = args.source.padded_columns // args.groups
    first, end = my_share(worker, worker.first_token * args.groups, worker.end_token * args.groups)
    for task in range(first, end):
        token, group = divmod(task, args.groups)
        source = float_address(worker, args.source, token, group * columns)
        weights = args.weights + FLOAT_BYTES * group * args.weight_stride
        factor = args.scale * inverse_rms(source, columns, padded_columns, args.epsilon)
        vectors.scale_by_weights(result, source, factor, weights, padded_columns)
        if args.accumulate:
            vectors.add_scaled(result, float_address(worker, args.out, token, group * columns), 1.0, padded_columns)
        if args.out_scale:
            vectors.scale(result, result, floats_at(args.out_scale)[0], padded_columns)
        write_row(worker, args.out, token, group * columns, result, padded_columns)


class MultiplyArguments(Record):
    source: BufferView  # [tokens][streams * columns]
    out: BufferView  # [tokens][columns]
    has_factors: bool
    factors: BufferView  # [tokens][at least first_factor + streams * columns]
    first_factor: int
    row: Scratch  # float32[padded columns]


def multiply(worker: Worker, args: MultiplyArguments) -> None:
    """Without factors, it only copies plain floats into the forms that a matrix product reads."""
    product = worker.private + args.row
    columns = args.out.padded_columns
    streams = args.source.columns // args.out.columns
    stream_bytes = FLOAT_BYTES * columns
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        row = row_address(worker, args.source, token)
        if args.has_factors:
            factors = float_address(worker, args.factors, token, args.first_factor)
            vectors.scale_by_weights(product, row, 1 / streams, factors, columns)
            for start in range(stream_bytes, stream_bytes * streams, stream_bytes):
                vectors.add_products(product, row + start, 1 / streams, factors + start, columns)
            row = product
        write_row(worker, args.out, token, 0, row, columns)


class ScatterArguments(Record):
    source: BufferView  # [tokens][columns]
    gates: BufferView  # [tokens][streams]
    out: BufferView  # [tokens][streams * columns]
    scale: float
    accumulate: bool


def scatter(worker: Worker, args: ScatterArguments) -> None:
    streams = args.gates.columns
    columns = args.source.padded_columns
    first, end = my_share(worker, worker.first_token * streams, worker.end_token * streams)
    for task in range(first, end):
        token, stream = divmod(task, streams)
        source = row_address(worker, args.source, token)
        out = float_address(worker, args.out, token, stream * columns)
        factor = args.scale * floats_at(row_address(worker, args.gates, token))[stream]
        if args.accumulate:
            vectors.add_scaled(out, source, factor, columns)
        else:
            vectors.scale(out, source, factor, columns)


class AgreementArguments(Record):
    key: BufferView  # [tokens][streams * columns]
    query: BufferView  # the same
    out: BufferView  # [tokens][streams]


def agreement(worker: Worker, args: AgreementArguments) -> None:
    streams = args.out.columns
    columns = args.key.columns // streams
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        for stream in range(streams):
            key = float_address(worker, args.key, token, stream * columns)
            query = float_address(worker, args.query, token, stream * columns)
            score = vectors.dot(key, query, columns) / math.sqrt(columns)
            root = math.copysign(math.sqrt(max(abs(score), 1e-6)), score)
            floats_at(row_address(worker, args.out, token))[stream] = 1 / (1 + vectors.exp(-root))
