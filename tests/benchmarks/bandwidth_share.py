"""Decode's share of the plain reads of `rigtune bandwidth`.

Memory's speed drifts within seconds on a shared host, so one process takes turns: a few tokens, and a pass of reads.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

from rigtune import Settings
from rigtune.engine.base.events import ignore
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.telemetry.bandwidth.measurement import best_rate, time_passes
from rigtune.engine.telemetry.bandwidth.probe import Probe
from support.commands import result_of

TURNS = 60
TOKENS_PER_TURN = 16
REST_SECONDS = 0.003  # until the engine's threads have stopped spinning


def share_of_reads(path, depth=0, threads=None):
    """Return the median share and its quartiles, and the median rate of the reads."""
    sizes = result_of("inspect", path)
    token_bytes = sizes["active_bytes_per_token"] + depth * sizes["kv_bytes_per_token"]
    workload = Workload(0, TOKENS_PER_TURN, depth)
    settings = Settings(threads=threads, context=workload.context)
    shares = []
    rates = []
    with Runner(open_model(path), settings) as runner:
        bench = Bench(runner, workload, ignore, copies_depth=True)
        probe = Probe(runner.topology, settings, ignore)
        buffers = probe.buffers(probe.readers)
        _, streams = best_rate(probe.readers, buffers)
        read = partial(time_passes, probe.readers, buffers, [streams] * 3)
        for _ in range(TURNS):
            [tps] = bench.measure(repeats=1).decode_runs
            time.sleep(REST_SECONDS)
            rates.append(sum(buffer.size_bytes for buffer in buffers) / statistics.median(read()))
            shares.append(tps * token_bytes / rates[-1])
    lower, median, upper = statistics.quantiles(shares)
    return f"{median:.0%} ({lower:.0%} to {upper:.0%}) of {statistics.median(rates) / 1e9:.0f} GB/s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--depth", type=int, default=0)
    options = parser.parse_args()
    print(f"Medians of {TURNS} turns, with their quartiles.")
    for path in options.models:
        print(f"{path.stem}: {share_of_reads(path, options.depth)}", flush=True)


if __name__ == "__main__":
    main()
