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


def normalise(worker: Worker, step: NormaliseArguments) -> None:
    result = worker.private + step.row
    columns = step.source.columns // step.groups
    padded_columns = step.source.padded_columns // step.groups
    first, end = my_share(worker, worker.first_token * step.groups, worker.end_token * step.groups)
    for task in range(first, end):
        token, group = divmod(task, step.groups)
        source = float_address(worker, step.source, token, group * columns)
        weights = step.weights + FLOAT_BYTES * group * step.weight_stride
        factor = step.scale * inverse_rms(source, columns, padded_columns, step.epsilon)
        vectors.scale_by_weights(result, source, factor, weights, padded_columns)
        if step.accumulate:
            vectors.add_scaled(result, float_address(worker, step.out, token, group * columns), 1.0, padded_columns)
        if step.out_scale:
            vectors.scale(result, result, floats_at(step.out_scale)[0], padded_columns)
        write_row(worker, step.out, token, group * columns, result, padded_columns)


class MultiplyArguments(Record):
    source: BufferView  # [tokens][streams * columns]
    out: BufferView  # [tokens][columns]
    has_factors: bool
    factors: BufferView  # [tokens][at least first_factor + streams * columns]
    first_factor: int
    row: Scratch  # float32[padded columns]


def multiply(worker: Worker, step: MultiplyArguments) -> None:
    """Without factors, it only copies plain floats into the forms that a matrix product reads."""
    product = worker.private + step.row
    columns = step.out.padded_columns
    streams = step.source.columns // step.out.columns
    stream_bytes = FLOAT_BYTES * columns
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        row = row_address(worker, step.source, token)
        if step.has_factors:
            factors = float_address(worker, step.factors, token, step.first_factor)
            vectors.scale_by_weights(product, row, 1 / streams, factors, columns)
            for start in range(stream_bytes, stream_bytes * streams, stream_bytes):
                vectors.add_products(product, row + start, 1 / streams, factors + start, columns)
            row = product
        write_row(worker, step.out, token, 0, row, columns)


class ScatterArguments(Record):
    source: BufferView  # [tokens][columns]
    gates: BufferView  # [tokens][streams]
    out: BufferView  # [tokens][streams * columns]
    scale: float
    accumulate: bool


def scatter(worker: Worker, step: ScatterArguments) -> None:
    streams = step.gates.columns
    columns = step.source.padded_columns
    first, end = my_share(worker, worker.first_token * streams, worker.end_token * streams)
    for task in range(first, end):
        token, stream = divmod(task, streams)
        source = row_address(worker, step.source, token)
        out = float_address(worker, step.out, token, stream * columns)
        factor = step.scale * floats_at(row_address(worker, step.gates, token))[stream]
        if step.accumulate:
            vectors.add_scaled(out, source, factor, columns)
        else:
            vectors.scale(out, source, factor, columns)


class AgreementArguments(Record):
    key: BufferView  # [tokens][streams * columns]
    query: BufferView  # the same
    out: BufferView  # [tokens][streams]


def agreement(worker: Worker, step: AgreementArguments) -> None:
    streams = step.out.columns
    columns = step.key.columns // streams
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        for stream in range(streams):
            key = float_address(worker, step.key, token, stream * columns)
            query = float_address(worker, step.query, token, stream * columns)
            score = vectors.dot(key, query, columns) / math.sqrt(columns)
            root = math.copysign(math.sqrt(max(abs(score), 1e-6)), score)
            floats_at(row_address(worker, step.out, token))[stream] = 1 / (1 + vectors.exp(-root))
