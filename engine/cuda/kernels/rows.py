"""The kernels that work on each token's row alone. A grid's x axis is the token."""

from rigtune.engine.cuda.kernels.activations import sigmoid
from rigtune.engine.cuda.kernels.batch import Tokens
from rigtune.engine.cuda.kernels.buffers import FLOAT_BYTES, Rows, dot, inverse_rms, own_columns, sums_over_warps
from rigtune.engine.cuda.staging.kernel import Address, ConstantAddress, Float, Int
from rigtune.engine.cuda.staging.values import F32, LANES, Memory, Variable
from rigtune.engine.cuda.staging.warp import Warp

NORM_WARPS = 8


def normalise(
    warp: Warp,
    tokens: Tokens,
    source: Rows,
    out: Rows,
    columns: Int,  # of a group, which is a block's work
    weights: ConstantAddress,
    weight_stride: Int,  # in floats, from one group's weights to the next. 0 if they share them
    epsilon: Float,
    scale: Float,
    accumulate: Int,
    out_scale: ConstantAddress,  # of one float, or none
) -> None:
    token = tokens.first + warp.block[0]
    group = warp.block[1]
    start = group * columns
    squares = warp.zeroed()
    with warp.loop(warp.index * LANES, columns, NORM_WARPS * LANES) as first:
        values = source.read(token, start + first + warp.lane)
        squares.value = warp.fma(values, values, squares.value)
    factor = scale * inverse_rms(warp.sum(sums_over_warps(squares.value, NORM_WARPS)), columns, epsilon)

    last_factor = out_scale.load(F32, out_scale.is_given).where(out_scale.is_given, 1.0)
    with warp.loop(warp.index * LANES, columns, NORM_WARPS * LANES) as first:
        column = first + warp.lane
        weight = (weights + (group * weight_stride + column) * FLOAT_BYTES).load(F32)
        earlier = out.read(token, start + column, mask=accumulate > 0)
        out.write(token, start + first, (source.read(token, start + column) * factor * weight + earlier) * last_factor)


def multiply(warp: Warp, tokens: Tokens, source: Rows, factors: Rows, first_factor: Int, out: Rows) -> None:
    """`factors` may be no rows."""
    token = tokens.first + warp.block[0]
    has_factors = factors.address.is_given
    with own_columns(warp, out.columns) as first:
        total = warp.zeroed()
        with warp.loop(first, source.columns, out.columns) as in_stream:
            column = in_stream + warp.lane
            factor = factors.read(token, first_factor + column, mask=has_factors).where(has_factors, 1.0)
            total.value = warp.fma(source.read(token, column), factor, total.value)
        out.write(token, first, total.value / (source.columns // out.columns).as_float)


def scatter(warp: Warp, tokens: Tokens, source: Rows, gates: Rows, out: Rows, scale: Float, accumulate: Int) -> None:
    """The z axis is the stream."""
    token = tokens.first + warp.block[0]
    stream = warp.block[2]
    with own_columns(warp, source.columns) as first:
        values = source.read(token, first + warp.lane) * (scale * gates.read(token, stream))
        out.add_or_write(token, stream * source.columns + first, values, accumulate)


def agreement(warp: Warp, tokens: Tokens, key: Rows, query: Rows, out: Rows) -> None:
    token = tokens.first + warp.block[0]
    columns = key.columns // out.columns
    with own_columns(warp, out.columns) as first:
        results = Variable(warp.constant(F32, 0))
        with warp.loop(first, (first + LANES).at_most(out.columns)) as stream:
            start = stream * columns
            score = dot(key.at(token, start), query.at(token, start), columns) / warp.sqrt(columns.as_float)
            root = warp.sqrt(warp.magnitude(score).at_least(1e-6))
            result = sigmoid(root.where(score >= 0.0, root * -1.0))
            results.value = result.where(stream.equals(first + warp.lane), results.value)
        out.write(token, first, results.value)


def send(warp: Warp, tokens: Tokens, source: Rows, mailbox: Rows) -> None:
    token = tokens.first + warp.block[0]
    with own_columns(warp, source.columns) as first:
        column = first + warp.lane
        mailbox.at(token, column).store(source.read(token, column))


def note_time(warp: Warp, tokens: Tokens, clock: Address) -> None:
    clock.store(warp.clock_ns(), mask=warp.lane.equals(0))


def receive(warp: Warp, tokens: Tokens, mailbox: Rows, out: Rows, accumulate: Int, clock: Address) -> None:
    """A row may hold integers, so it is only added to when that is asked for."""
    token = tokens.first + warp.block[0]
    with warp.when((warp.block[0] | warp.block[1] | warp.index).equals(0)):
        note_time(warp, tokens, clock)
    with own_columns(warp, out.columns) as first:
        column = first + warp.lane
        values = Variable(mailbox.at(token, column).in_memory(Memory.HOST).load(F32))
        with warp.when(accumulate > 0):
            values.value += out.read(token, column)
        out.write(token, first, values.value)
