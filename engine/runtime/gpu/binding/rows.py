"""Binds the operations on single rows, and the transfers."""

from rigtune.engine.cuda.kernels import rows
from rigtune.engine.cuda.kernels.buffers import LANES_BYTES, ROW_WARPS, Rows
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import Agreement, Multiply, Normalise, Scatter
from rigtune.engine.plan.transfers import Receive, Send, Transfer
from rigtune.engine.runtime.gpu.binding.binder import GpuBinder, along_rows, for_each_token

WAITING = "waiting"  # the name of the steps in which a GPU waits for another device
_CLOCK_BYTES = 8


def bind_normalise(b: GpuBinder, op: Normalise, name: str = "norm") -> None:
    columns = op.source.columns // op.groups
    b.launch(
        name,
        Kernel(rows.normalise, rows.NORM_WARPS),
        for_each_token(op.groups),
        shared_bytes=rows.NORM_WARPS * LANES_BYTES,
        source=b.rows(op.source),
        out=b.rows(op.out),
        columns=columns,
        weights=b.vector(op.weight),
        weight_stride=columns if op.weight.columns > columns else 0,
        epsilon=op.epsilon,
        scale=op.scale,
        accumulate=op.accumulate,
        out_scale=b.vector(op.out_scale),
    )


def bind_multiply(b: GpuBinder, op: Multiply, name: str = "gating") -> None:
    b.launch(
        name,
        Kernel(rows.multiply, ROW_WARPS),
        along_rows(op.out.columns),
        source=b.rows(op.source),
        factors=b.rows(op.factors),
        first_factor=op.first_factor,
        out=b.rows(op.out),
    )


def bind_scatter(b: GpuBinder, op: Scatter) -> None:
    b.launch(
        "gating",
        Kernel(rows.scatter, ROW_WARPS),
        along_rows(op.source.columns, z=op.gates.columns),
        source=b.rows(op.source),
        gates=b.rows(op.gates),
        out=b.rows(op.out),
        scale=op.scale,
        accumulate=op.accumulate,
    )


def bind_agreement(b: GpuBinder, op: Agreement) -> None:
    kernel = Kernel(rows.agreement, ROW_WARPS)
    grid = along_rows(op.out.columns)
    b.launch("gating", kernel, grid, key=b.rows(op.key), query=b.rows(op.query), out=b.rows(op.out))


def bind_send(b: GpuBinder, op: Send) -> None:
    for buffer in op.transfer.buffers:
        mailbox = _mailbox(b, op.transfer, buffer)
        kernel = Kernel(rows.send, ROW_WARPS)
        enqueue = b.launcher(kernel, along_rows(buffer.columns), source=b.rows(buffer), mailbox=mailbox)
        b.add("transfers", enqueue, link_bytes_per_token=mailbox.stride_bytes)
    flags = b.loaded.flags
    addresses = _flag(b, op.transfer)
    b.add("transfers", lambda tokens: flags.raise_flag(*addresses))


def bind_receive(b: GpuBinder, op: Receive) -> None:
    flags = b.loaded.flags
    addresses = _flag(b, op.transfer)
    clocks = b.next_wait_clocks()
    b.launch(WAITING, Kernel(rows.note_time, warps=1), lambda tokens: (1, 1, 1), clock=clocks)
    b.add(WAITING, lambda tokens: flags.wait_for(*addresses))
    for sent, out in zip(op.transfer.buffers, op.writes, strict=True):
        mailbox = _mailbox(b, op.transfer, sent)
        enqueue = b.launcher(
            Kernel(rows.receive, ROW_WARPS),
            along_rows(out.columns),
            mailbox=mailbox,
            out=b.rows(out),
            accumulate=op.added_to is not None,
            clock=clocks + _CLOCK_BYTES,
        )
        b.add("transfers", enqueue, link_bytes_per_token=mailbox.stride_bytes)


def _mailbox(b: GpuBinder, transfer: Transfer, buffer: Buffer) -> Rows:
    mailbox = b.mailboxes.mailbox(transfer, buffer)
    return Rows(b.loaded.device.mapped(mailbox.address), mailbox.stride_bytes, buffer.columns)


def _flag(b: GpuBinder, transfer: Transfer) -> tuple[int, int]:
    address = b.mailboxes.flag(transfer)
    return address, b.loaded.device.mapped(address)
