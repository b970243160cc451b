"""Binds the transfers to and from GPUs."""

from rigtune.engine.kernels.codegen.records import table_of
from rigtune.engine.kernels.steps import transfers
from rigtune.engine.kernels.steps.buffers import BufferView
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.transfers import Receive, Send, Transfer
from rigtune.engine.runtime.cpu.binding.binder import Binder

GPU_WAIT = "GPU wait"  # the name of its steps


def bind_send(b: Binder, op: Send) -> None:
    parcels = [_parcel(b, op.transfer, buffer, b.read(buffer)) for buffer in op.transfer.buffers]
    arguments = transfers.SendArguments(
        parcels=b.keep(table_of(parcels)),
        parcel_count=len(parcels),
        flag=b.loaded.mailboxes.flag(op.transfer),
    )
    b.add("sending to the GPU", transfers.send, arguments, repeated=True)


def bind_receive(b: Binder, op: Receive) -> None:
    for sent, out in zip(op.transfer.buffers, op.writes, strict=True):
        repeated = b.can_repeat(out)
        arguments = transfers.ReceiveArguments(
            parcel=_parcel(b, op.transfer, sent, b.write(out, repeated)),
            flag=b.loaded.mailboxes.flag(op.transfer),
            accumulate=op.added_to is not None,
            waited_ns=b.loaded.gpu_wait_ns.ctypes.data,
        )
        b.add(GPU_WAIT, transfers.receive, arguments, repeated)


def _parcel(b: Binder, transfer: Transfer, sent: Buffer, own: BufferView) -> transfers.Parcel:
    mailbox = b.loaded.mailboxes.mailbox(transfer, sent)
    return transfers.Parcel(buffer=own, mailbox=mailbox.address, stride_bytes=mailbox.stride_bytes)
