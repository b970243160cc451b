"""Simulates the decoding of full-size models on many cores, or checks the simulation against real threads."""

import argparse
import os
import sys
from dataclasses import fields, replace
from itertools import product
from pathlib import Path

from benchmarks.cores.check import check, check_reading_ahead
from benchmarks.cores.headers import HEADERS, header_of
from benchmarks.cores.hollow import distinct_layers, hollow_runner
from benchmarks.cores.machines import MACHINES, Machine
from benchmarks.cores.simulation import Loss, simulate
from benchmarks.cores.tracing import Team, trace
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.kernels.codegen.target import X86

_SIZES = ["16x1", "32x1", "64x1", "88x2", "192x2", "96x4", "192x8"]
_WORST_STEPS = 3


def size(text):
    threads, nodes = map(int, text.split("x"))
    if not 1 <= nodes <= threads or (nodes > 1 and nodes % 2):
        raise argparse.ArgumentTypeError(f"{text} needs one node or an even number, and a thread for each")
    return threads, nodes


def positive(text):
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return int(text) if text.isdecimal() else float(text)


def parse_options():
    parser = argparse.ArgumentParser(prog="make benchmark-cores ARGS=", description=__doc__)
    parser.add_argument("--headers", nargs="+", type=Path, metavar="GGUF", help="in place of the three built in")
    parser.add_argument("--sizes", nargs="+", type=size, default=list(map(size, _SIZES)), metavar="THREADSxNODES")
    placements = ["mirror", "row-split", "interleave"]
    parser.add_argument("--placements", nargs="+", choices=placements, default=placements[:2])
    parser.add_argument("--depths", nargs="+", type=positive, default=[512, 4096])
    parser.add_argument("--machines", nargs="+", choices=MACHINES, default=["zen3"])
    parser.add_argument("--latency-times", nargs="+", type=positive, default=[3], help="factors to try as well")
    for field in fields(Machine):
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=positive, help="see cores/machines.py")
    parser.add_argument("--check", type=Path, metavar="GGUF", help="compare with this model on real threads")
    parser.add_argument("--threads", nargs="+", type=positive, help="for --check. By default, doublings up to all")
    return parser.parse_args()


def machine_of(name, options):
    given = {field.name: getattr(options, field.name) for field in fields(Machine)}
    return replace(MACHINES[name], **{key: value for key, value in given.items() if value})


def print_table(model, machine, options):
    plan, layer_counts = distinct_layers(model)
    titles = ["efficiency", *(loss.name.lower() for loss in Loss), "not reading ahead"]
    titles += [f"latency x{factor}" for factor in options.latency_times]
    print(f"\n{model.name}, simulated\nthreads nodes placement   depth tokens/s", *titles, "worst steps")
    for depth, (threads, nodes) in product(options.depths, options.sizes):
        for placement in options.placements if nodes > 1 else ["first-touch"]:
            with hollow_runner(model, plan, machine.topology(threads, nodes), threads, placement, depth) as runner:
                steps = trace(runner, layer_counts, depth)
                team = Team(runner)
                outcome = simulate(steps, team, machine)
                doubts = [simulate([replace(step, ahead_bytes=None) for step in steps], team, machine)]
                doubts += [simulate(steps, team, machine.with_latencies_times(f)) for f in options.latency_times]
            shares = [outcome.efficiency, *outcome.losses, *(each.efficiency for each in doubts)]
            lost = {name: lost_ns.sum() / outcome.ns for name, lost_ns in outcome.lost_ns.items()}
            worst = sorted(lost, key=lost.get, reverse=True)[:_WORST_STEPS]
            print(
                f"{threads:7} {nodes:5} {placement:11} {depth:5} {1e9 / outcome.ns:8.1f}",
                *(f"{share:{len(title)}.1%}" for title, share in zip(titles, shares, strict=True)),
                "; ".join(f"{name} {lost[name]:.1%}" for name in worst),
                flush=True,
            )


def main():
    options = parse_options()
    if not X86:
        sys.exit("Timing the tasks needs an x86 processor, for its instruction that flushes the caches.")
    if options.check:
        cpus = len(os.sched_getaffinity(0))
        thread_counts = options.threads or sorted({cpus, *(2**power for power in range(cpus.bit_length()))})
        machine = machine_of(options.machines[0], options)
        check_reading_ahead()
        for depth in options.depths:
            check(options.check, thread_counts, options.placements[0], depth, machine)
        return
    models = [header_of(path) for path in options.headers] if options.headers else [build() for build in HEADERS]
    print("Every figure is simulated. Efficiency is of the memory limit, and the losses are shares of a token's time.")
    for name in options.machines:
        machine = machine_of(name, options)
        print(f"\n{name}: {machine}")
        for model in models:
            print_table(model, machine, options)


if __name__ == "__main__":
    try:
        main()
    except RigtuneError as error:
        sys.exit(str(error))
