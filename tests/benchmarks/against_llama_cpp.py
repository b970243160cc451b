"""Alternates Rigtune and a native llama-bench on the same files and threads, and prints the ratios as Markdown."""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from support.commands import result_of

CASES = ["granite-Q4_K_M", "granite-Q4_0", "granite-Q8_0", "smollm2-Q8_0", "granite-Q4_K_M@4096"]
PHASES = ("prompt", "decode")


def run_rigtune(path, flags):
    result = result_of("bench", path, *flags)
    return {phase: result[f"{phase}_tps"] for phase in PHASES}


def run_peer(program, path, flags, flash_attention):
    command = [program, "-m", path, *flags, "-fa", flash_attention, "-o", "json"]
    tests = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return {"prompt" if test["n_prompt"] else "decode": statistics.median(test["samples_ts"]) for test in tests}


def run_bandwidth(threads):
    return {"read": result_of("bandwidth", "--threads", threads)["total_bytes_per_second"]}


def check_peer_is_native(program):
    """A build without vector instructions is ten times slower, and a ratio against it means nothing."""
    backend = ctypes.CDLL(program.with_name("libggml-cpu.so"))
    if not (backend.ggml_cpu_has_avx2() or backend.ggml_cpu_has_neon()):
        sys.exit(f"{program} was built without AVX2. Build it with -DGGML_NATIVE=ON.")


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare(case, options, program):
    name, _, depth = case.partition("@")
    path = options.models / f"{name}.gguf"
    flags = [
        "-p",
        options.prompt_tokens,
        "-n",
        "64",
        "-d",
        depth or "0",
        "-r",
        str(options.repeats),
        "--threads",
        options.threads,
    ]
    sides = {mode: partial(run_peer, program, path, flags, mode) for mode in options.flash_attention}
    sides["rigtune"] = partial(run_rigtune, path, flags)
    if not options.no_bandwidth:
        sides["memory"] = partial(run_bandwidth, options.threads)
    runs = defaultdict(list)
    for turn in range(options.runs):
        for side in ("on", "rigtune", "memory", "off")[:: -1 if turn % 2 else 1]:
            for phase, speed in sides.get(side, dict)().items():
                runs[side, phase].append(speed)

    cells = [name + (f", depth {depth}" if depth else "")]
    for phase in PHASES:
        ours = runs["rigtune", phase]
        theirs = max((runs[mode, phase] for mode in options.flash_attention), key=statistics.median)
        cells.append(f"{statistics.median(ours):.0f} / {statistics.median(theirs):.0f}")
        cells.append(spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f"))
    if options.no_bandwidth:
        return [*cells, "not measured"]
    sizes = result_of("inspect", path)
    token_bytes = sizes["active_bytes_per_token"] + int(depth or 0) * sizes["kv_bytes_per_token"]
    reads = runs["memory", "read"]
    shares = [tps * token_bytes / read for tps, read in zip(runs["rigtune", "decode"], reads, strict=True)]
    return [*cells, f"{spread(shares, '.0%')} of {statistics.median(reads) / 1e9:.1f} GB/s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--build", default="build", help="the peer's build folder, inside --llama-cpp")
    parser.add_argument("--threads", default=str(len(result_of("topology")["cores"])))
    parser.add_argument("--runs", type=int, default=5, help="alternations")
    parser.add_argument("--repeats", type=int, default=2, help="timed tests within a run")
    parser.add_argument("--prompt-tokens", default="512")
    parser.add_argument("--flash-attention", type=lambda text: text.split(","), default="on,off", help="the peer's")
    parser.add_argument("--no-bandwidth", action="store_true")
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL[@DEPTH]")
    options = parser.parse_args()
    program = options.llama_cpp / options.build / "bin" / "llama-bench"
    check_peer_is_native(program)
    instruction_set = result_of("bench", "-p", 2, "-n", 1)["instruction_set"]
    print(
        f"{result_of('topology')['cpu_name']}, {instruction_set}, {options.threads} threads. Tokens/s are Rigtune's /"
    )
    print(f"llama.cpp's. Ratios are medians of {options.runs} alternating runs, with their range.\n")
    print("| Model | Prompt tokens/s | Ratio | Decode tokens/s | Ratio | Decode's share of plain reads |")
    print("|---" * 6 + "|")
    for case in options.cases:
        print("|", " | ".join(compare(case, options, program)), "|", flush=True)


if __name__ == "__main__":
    main()
