"""Measures start-up, loading, idling and oversubscription, and how they change on a model ten times the size."""

import argparse
import mmap
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.against_peers import spread
from benchmarks.bandwidth_share import share_of_reads
from rigtune import Engine
from rigtune.engine.base.events import ignore
from rigtune.engine.model import synthetic
from support.commands import RIGTUNE, peak_memory_bytes, result_of

BRIEF = ("-p", 1, "-n", 1, "-r", 1)
DECODE = ("-p", 0, "-n", 64)
LARGE_LAYERS = 48
IDLE_SECONDS = 5
RECLAIM_SECONDS = 40  # for a hypervisor to take back what its guest has freed


def stage_seconds(path, **variables):
    """Return the time from starting the program to its first token, and the part of it spent on the weights."""
    command = [*RIGTUNE, "bench", path, *map(str, BRIEF), "--json"]
    started, seen_at = time.perf_counter(), {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        for line in process.stdout:
            for stage in ("Loading weights", "Measuring"):
                if stage in line:
                    seen_at.setdefault(stage, []).append(time.perf_counter() - started)
    weights = seen_at["Loading weights"]
    return seen_at["Measuring"][0], weights[-1] - weights[0]


def touch_seconds(size_bytes):
    """Fault in that much memory on one core, and free it. A hypervisor then has it mapped for the next process."""
    memory = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    started = time.perf_counter()
    np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 1
    return time.perf_counter() - started


def load_once(path, size_bytes, cores):
    """Return the time until ready, then GB/s per core: of loading, of loading after a rest, of touching after one."""
    time.sleep(RECLAIM_SECONDS)
    rested = stage_seconds(path)[1]
    time.sleep(RECLAIM_SECONDS)
    touch = touch_seconds(size_bytes)
    touch_seconds(size_bytes * 3 // 2)  # the process needs room of its own, and some is taken back while it starts
    ready, loading = stage_seconds(path)
    return ready, *(size_bytes / seconds / 1e9 for seconds in (loading * cores, rested * cores, touch))


def decode_tps(path, threads):
    return result_of("bench", path, *DECODE, "--threads", threads)["decode_tps"]


def idle_cpu_share(path):
    with Engine(path) as engine:
        engine.logits([1, 2, 3])
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        return (time.process_time() - before) / IDLE_SECONDS


def row_of(name, path, cores, runs):
    sizes = result_of("inspect", path)
    stage_seconds(path)  # brings the file into the page cache
    ready, *rates = zip(*(load_once(path, sizes["tensor_bytes"], cores) for _ in range(runs)), strict=True)
    cells = [
        name,
        f"{sizes['tensor_bytes'] / 1e9:.2f} GB",
        f"{statistics.median(ready):.1f} s",
        *(spread(values, ".1f") for values in rates),
        f"{peak_memory_bytes('bench', path, '-r', 1) / 1e9:.2f} GB",
        share_of_reads(path),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    granite, cores = options.models / "granite-Q4_K_M.gguf", len(result_of("topology")["cores"])
    with tempfile.TemporaryDirectory(dir=options.models) as folder:
        print(f"First start, compiling the kernels: {stage_seconds(granite, XDG_CACHE_HOME=folder)[0]:.0f} s")
        print(f"Idle engine: {idle_cpu_share(granite):.2%} of a core")
        kept = [decode_tps(granite, 2 * cores) / decode_tps(granite, cores) for _ in range(options.runs)]
        print(f"Decode speed kept with {2 * cores} threads on {cores} cores: {spread(kept, '.0%')}\n")

        print("Rates are GB/s per core. The share is decode's, of plain reads.\n")
        print("| Model | Tensors | Ready in | Loading | Loading, rested | Touching, rested | Peak memory | Share |")
        print("|---" * 8 + "|")
        print(row_of(granite.stem, granite, cores, options.runs), flush=True)
        large, expert_bytes = Path(folder, "large.gguf"), synthetic.BYTES_PER_EXPERT * LARGE_LAYERS // synthetic.LAYERS
        synthetic.write_synthetic(large, 10 * granite.stat().st_size // expert_bytes, ignore, LARGE_LAYERS)
        os.sync()
        print(row_of("Synthetic Q4_K", large, cores, options.runs))


if __name__ == "__main__":
    main()
