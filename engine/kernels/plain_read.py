"""Reads memory as fast as a thread can, to find the ceiling that decoding is compared with."""

from rigtune.engine.kernels.codegen.addresses import ints_at
from rigtune.engine.kernels.codegen.records import INT_BYTES, LINE_BYTES, Address
from rigtune.engine.kernels.codegen.staging import I64, Int, Pointer, Variable, constant, loop, staged
from rigtune.engine.kernels.codegen.target import TARGET


@staged
def _read(start: Pointer, size_bytes: Int, streams: int, prefetching: int) -> None:
    total = Variable(constant(start, I64, 0, LINE_BYTES // INT_BYTES))
    stream_bytes = size_bytes // streams
    with loop(stream_bytes, LINE_BYTES) as offset:
        for stream in range(streams):
            line = start + (stream_bytes * stream + offset)
            total.value |= line.load(I64, LINE_BYTES // INT_BYTES)
            if prefetching:
                TARGET.prefetch.ahead_of(line, LINE_BYTES)
    start.store(total.value)  # or the compiler would drop the reads


def plain_read(start: Address, size_bytes: int, streams: int) -> None:
    """Read as 1, 2, 4 or 8 interleaved streams, or for 0 as one stream with the engine's prefetching."""
    if streams == 0:
        _read(start, size_bytes, 1, 1)
    elif streams == 1:
        _read(start, size_bytes, 1, 0)
    elif streams == 2:
        _read(start, size_bytes, 2, 0)
    elif streams == 4:
        _read(start, size_bytes, 4, 0)
    else:
        _read(start, size_bytes, 8, 0)


def chase(start: Address, count: int) -> None:
    """Follow `count` links, each the address of the next."""
    address = start
    for _ in range(count):
        address = ints_at(address)[0]
    ints_at(start)[1] = address  # or the compiler would drop the loads
