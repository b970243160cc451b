"""Alternates decoding with a peer's llama-bench, on a small dense model with random weights of each type."""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.against_peers import Ik, LlamaCpp, folder_or_none, spread, workload
from benchmarks.write_models import dense
from support.commands import events_in_process
from support.ik_types import IK_TYPES
from support.weights import TYPES

LAYERS = 2


def own_tps(path, options):
    return events_in_process("bench", path, *workload(options))[-1]["decode_tps"]


def peer_tps(peer, path, options, flags):
    return peer.run(path, 0, options, flags)["decode"]


def compare(peer, flag_sets, path, options):
    sides = {"own": partial(own_tps, path, options)}
    sides |= {flags: partial(peer_tps, peer, path, options, flags) for flags in flag_sets}
    runs = {side: [] for side in sides}
    for turn in range(options.runs):
        for side in list(sides)[:: -1 if turn % 2 else 1]:
            runs[side].append(sides[side]())
    ours = runs.pop("own")
    theirs = max(runs.values(), key=statistics.median)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ours):.0f} / {statistics.median(theirs):.0f} | {spread(ratios, '.2f')}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=folder_or_none)
    parser.add_argument("--ik", type=folder_or_none, help="the peer for its own types")
    parser.add_argument("--build", default="build", help="llama.cpp's build folder, inside --llama-cpp")
    parser.add_argument("--threads", default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=5, help="alternations")
    parser.add_argument("types", nargs="*", default=TYPES)
    parser.set_defaults(prompt_tokens=0, repeats=1, flash_attention=["on"])
    options = parser.parse_args()
    print("| Type | Peer | Decode tokens/s | Ratio |\n|---|---|---|---|")
    for type_name in options.types:
        if not (options.ik if type_name in IK_TYPES else options.llama_cpp):
            print(f"| {type_name} | not given | | |")
            continue
        peer = Ik(options) if type_name in IK_TYPES else LlamaCpp(options)
        flag_sets = ["-rtr 0", "-rtr 1"] if type_name in IK_TYPES else peer.flag_sets
        with tempfile.TemporaryDirectory() as folder:
            path = dense(type_name, LAYERS).write(Path(folder, "model.gguf"))
            print(f"| {type_name} | {peer.name} | {compare(peer, flag_sets, path, options)} |", flush=True)


if __name__ == "__main__":
    main()
