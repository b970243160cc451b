"""Times the loading of a model's weights, from the page cache and from the disk, beside what each is limited by."""

import argparse
import mmap
import os
import time
from pathlib import Path

from benchmarks.against_peers import spread
from benchmarks.scale import touch_seconds
from rigtune import Settings
from rigtune.engine.architectures import build_plan
from rigtune.engine.base.events import ignore
from rigtune.engine.kernels.library import prepare
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.memory.regions import Allocator
from rigtune.engine.runtime.memory.weights import Weights, loading_kernels

DIRECT_READ_BYTES = 16 * 2**20


def load_seconds(plan, threads):
    arrangement = arrange(read_topology(), Settings(threads=threads))
    started = time.perf_counter()
    weights = Weights(plan, arrangement, Allocator(arrangement, ignore), ignore)
    seconds = time.perf_counter() - started
    del weights  # freeing them is not loading
    return seconds


def cold_load_seconds(path, plan, threads):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    # A hypervisor is slow to give back what it has taken, and that is no part of loading.
    touch_seconds(path.stat().st_size * 5 // 2)  # room for the weights, and for the file in the page cache
    return load_seconds(plan, threads)


def disk_seconds(path):
    """Read the file past the page cache."""
    buffer = mmap.mmap(-1, DIRECT_READ_BYTES)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        started = time.perf_counter()
        while file.readinto(buffer) == DIRECT_READ_BYTES:
            pass
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=len(read_topology().cores))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    size_bytes = options.model.stat().st_size
    plan = build_plan(open_model(options.model))
    prepare(loading_kernels(plan), ignore)
    threads = options.threads
    print(f"Touching memory for the first time, one core: {size_bytes / touch_seconds(size_bytes) / 1e9:.1f} GB/s")
    load_seconds(plan, threads)
    ways = {
        "Touching memory just freed, one core": lambda: touch_seconds(size_bytes),
        "Loading from the page cache, one core": lambda: load_seconds(plan, 1),
        f"The same on {threads} cores, for each": lambda: load_seconds(plan, threads) * threads,
        "Direct reads of the disk": lambda: disk_seconds(options.model),
        f"Loading from the disk, on {threads} cores": lambda: cold_load_seconds(options.model, plan, threads),
    }
    runs = [[size_bytes / seconds() / 1e9 for seconds in ways.values()] for _ in range(options.runs)]
    for title, rates in zip(ways, zip(*runs, strict=True), strict=True):
        print(f"{title}: {spread(rates, '.1f')} GB/s")


if __name__ == "__main__":
    main()
