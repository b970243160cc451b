"""Binds the operations that keep a recurrent state."""

from rigtune.engine.kernels.codegen.records import FLOAT_BYTES
from rigtune.engine.kernels.steps import recurrence
from rigtune.engine.plan.operations import Convolve, DeltaRule
from rigtune.engine.runtime.cpu.binding.binder import Binder


def bind_convolve(b: Binder, op: Convolve) -> None:
    arguments = recurrence.ConvolveArguments(
        source=b.read(op.source),
        out=b.write(op.out),
        filter=b.vector(op.filter),
        taps=op.filter.columns,
        dilation=op.dilation,
        accumulate=op.accumulate,
        state_offset_bytes=b.loaded.states.offset_bytes(op),
        row=b.scratch("row", FLOAT_BYTES * recurrence.CONVOLVE_COLUMNS),
    )
    b.add("convolution", recurrence.convolve, arguments)


def bind_delta_rule(b: Binder, op: DeltaRule) -> None:
    arguments = recurrence.DeltaRuleArguments(
        source=b.read(op.source),
        alpha=b.read(op.alpha),
        beta=b.read(op.beta),
        gate=b.read(op.gate),
        out=b.write(op.out),
        heads=op.heads,
        key_heads=op.key_heads,
        columns=op.head_columns,
        neighbours_share_keys=op.neighbours_share_keys,
        rate=b.vector(op.rate),
        bias=b.vector(op.bias),
        norm=b.vector(op.norm),
        epsilon=op.epsilon,
        state_offset_bytes=b.loaded.states.offset_bytes(op),
        rows=b.scratch("row", 3 * FLOAT_BYTES * op.head_columns),
    )
    b.add("delta net", recurrence.delta_rule, arguments)
