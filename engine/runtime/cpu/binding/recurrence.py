"""Binds the operations that keep a state."""

from rigtune.engine.kernels.library import Kernel
from rigtune.engine.kernels.steps import recurrence
from rigtune.engine.plan.operations import Convolve, DeltaRule
from rigtune.engine.runtime.cpu.binding.binder import Binder

CONVOLVE = Kernel(recurrence.convolve, recurrence.CONVOLVE)
DELTA_RULE = Kernel(recurrence.delta_rule, recurrence.DELTA_RULE)


def convolve(b: Binder, op: Convolve) -> None:
    b.add(
        "convolution",
        CONVOLVE,
        filter=b.vector(op.filter),
        taps=op.filter.columns,
        dilation=op.dilation,
        accumulate=op.accumulate,
        state=b.loaded.states.address_of(op),
        scratch=b.scratch("row", 4 * recurrence.CONVOLVE_COLUMNS),
        source=op.source,
        out=op.out,
    )


def delta_rule(b: Binder, op: DeltaRule) -> None:
    b.add(
        "delta net",
        DELTA_RULE,
        heads=op.heads,
        key_heads=op.key_heads,
        columns=op.head_columns,
        neighbours_share_keys=op.neighbours_share_keys,
        rate=b.vector(op.rate),
        bias=b.vector(op.bias),
        norm=b.vector(op.norm),
        state=b.loaded.states.address_of(op),
        scratch=b.scratch("row", 3 * 4 * op.head_columns),
        source=op.source,
        alpha=op.alpha,
        beta=op.beta,
        gate=op.gate,
        out=op.out,
        epsilon=op.epsilon,
    )
