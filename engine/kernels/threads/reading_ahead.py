"""Keeps memory busy at barriers: a worker fetches the next steps' constants, then its own run of the next product."""

from rigtune.engine.kernels.codegen.addresses import atomic_load, ints_at
from rigtune.engine.kernels.codegen.prefetch import will_read
from rigtune.engine.kernels.codegen.records import LINE_BYTES, Address
from rigtune.engine.kernels.codegen.staging import I8, Int, Pointer, compiled, loop, staged
from rigtune.engine.kernels.threads.worker import Step, Worker

MOST_AHEAD_BYTES = 256 * 2**10  # half of the L2 cache of Zen 2 and 3
_PIECE_BYTES = 2**10  # between looks at the barrier


@staged
def load_lines(start: Pointer, size_bytes: Int) -> None:
    """Not by prefetching: Zen 5 drops nearly all of such a burst. The compiler keeps an unused load that is atomic."""
    with loop(size_bytes, LINE_BYTES) as offset:
        start.builder.load_atomic((start + offset).to(I8), "monotonic", 1)


@compiled
def fetch_constants(step: Step) -> None:
    """A token's weights sweep them out of every cache, and all workers would then wait for each at the same time."""
    spans = ints_at(step.constants)
    for index in range(step.constant_count):
        will_read(spans[2 * index], spans[2 * index + 1])


@compiled
def read_ahead(worker: Worker, tile: Address, tile_bytes: int, earlier_bytes: int) -> bool:
    """Fetch what is missing of a tile that comes after so many bytes of the worker's run. Returns whether to go on."""
    end_bytes = min(earlier_bytes + tile_bytes, MOST_AHEAD_BYTES)
    while worker.ahead_bytes < end_bytes:
        if atomic_load(worker.all_arrived) != worker.barriers_passed:
            return False
        size_bytes = min(_PIECE_BYTES, end_bytes - worker.ahead_bytes)
        load_lines(tile + worker.ahead_bytes - earlier_bytes, size_bytes)
        worker.ahead_bytes += size_bytes
    return end_bytes < MOST_AHEAD_BYTES
