"""Binds the operations that keep a recurrent state."""

from rigtune.engine.cuda.kernels import recurrence
from rigtune.engine.cuda.kernels.buffers import ROW_WARPS
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.values import LANES
from rigtune.engine.plan.operations import Convolve, DeltaRule, Multiply, Normalise
from rigtune.engine.runtime.gpu.binding.binder import GpuBinder, along_rows, for_each_token
from rigtune.engine.runtime.gpu.binding.rows import bind_multiply, bind_normalise
from rigtune.engine.runtime.gpu.work import padded


def bind_convolve(b: GpuBinder, op: Convolve) -> None:
    source = b.rows(op.source)
    grid = along_rows(source.columns)
    ring = recurrence.Ring(b.loaded.store.state(op), (op.filter.columns - 1) * op.dilation, padded(source.columns))
    b.launch(
        "convolution",
        Kernel(recurrence.convolve, ROW_WARPS),
        grid,
        places=b.places,
        source=source,
        ring=ring,
        weights=b.vector(op.filter),
        dilation=op.dilation,
        out=b.rows(op.out),
        accumulate=op.accumulate,
    )
    kernel = Kernel(recurrence.keep_latest_rows, ROW_WARPS)
    b.launch("convolution", kernel, grid, places=b.places, source=source, ring=ring)


def bind_delta_rule(b: GpuBinder, op: DeltaRule) -> None:
    raw, normal = b.temporaries.recalled(op)
    b.launch(
        "delta net",
        Kernel(recurrence.delta_rule, 1, (op.head_columns,)),
        for_each_token(op.out.columns // LANES),
        places=b.places,
        source=b.rows(op.source),
        alpha=b.rows(op.alpha),
        beta=b.rows(op.beta),
        key_heads=op.key_heads,
        neighbours_share_keys=op.neighbours_share_keys,
        rate=b.vector(op.rate),
        bias=b.vector(op.bias),
        epsilon=op.epsilon,
        state=b.loaded.store.state(op),
        out=b.rows(raw),
    )
    bind_normalise(b, Normalise(raw, op.norm, normal, op.epsilon, groups=op.heads), "delta net")
    bind_multiply(b, Multiply(normal, op.gate, op.out), "delta net")
