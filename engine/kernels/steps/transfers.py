"""The CPU's side of a transfer. `runtime/memory/mailboxes.py` has the protocol."""

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import atomic_add, ints_at, viewer
from rigtune.engine.kernels.codegen.records import Address, Record
from rigtune.engine.kernels.steps.buffers import BufferView, row_address, write_row
from rigtune.engine.kernels.threads.barrier import poll
from rigtune.engine.kernels.threads.tasks import my_share
from rigtune.engine.kernels.threads.worker import Worker


class Parcel(Record):
    buffer: BufferView
    mailbox: Address  # float32[tokens][the buffer's padded columns]
    stride_bytes: int


_parcel_at = viewer(Parcel)
_PARCEL_BYTES = Parcel.dtype.itemsize


class SendArguments(Record):
    parcels: Address  # Parcel[parcel_count]
    parcel_count: int
    flag: Address


def send(worker: Worker, args: SendArguments) -> None:
    """One worker copies all, which costs less than the barrier that sharing would need before the flag."""
    if worker.pool.rank:
        return
    for index in range(args.parcel_count):
        parcel = _parcel_at(args.parcels + index * _PARCEL_BYTES)
        for token in range(worker.first_token, worker.end_token):
            row = row_address(worker, parcel.buffer, token)
            vectors.copy(parcel.mailbox + token * parcel.stride_bytes, row, parcel.buffer.padded_columns)
    atomic_add(args.flag, 1)


class ReceiveArguments(Record):
    parcel: Parcel
    flag: Address
    accumulate: bool
    waited_ns: Address  # an int64, to which the first worker adds


def receive(worker: Worker, args: ReceiveArguments) -> None:
    waited_ns = poll(args.flag, worker.spin_ns)
    if worker.pool.rank == 0:
        ints_at(args.waited_ns)[0] += waited_ns
    out = args.parcel.buffer
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        row = args.parcel.mailbox + token * args.parcel.stride_bytes
        if args.accumulate:
            vectors.add_scaled(row_address(worker, out, token), row, 1.0, out.padded_columns)
        else:
            write_row(worker, out, token, 0, row, out.padded_columns)
