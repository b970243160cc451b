"""Alternates Rigtune and each peer's native llama-bench on the same files and threads, and prints the ratios."""

import argparse
import ctypes
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.bandwidth_share import share_of_reads
from rigtune.engine.kernels.codegen import target
from support.commands import result_of

CASES = ["granite-Q4_K_M", "granite-Q4_0", "granite-Q8_0", "smollm2-Q8_0", "granite-Q4_K_M@4096"]
PHASES = ("prompt", "decode")
DECODE_TOKENS = 64


def timed_tests(command):
    return json.loads(subprocess.run([*map(str, command), "-o", "json"], check=True, capture_output=True).stdout)


def speeds_of(tests):
    return {"decode" if test["n_gen"] else "prompt": statistics.median(test["samples_ts"]) for test in tests}


class LlamaCpp:
    name = "llama.cpp"
    cache_flags = []

    def __init__(self, options):
        self._program = options.llama_cpp / options.build / "bin" / "llama-bench"
        self.flag_sets = [f"-fa {mode}" for mode in options.flash_attention]
        check_is_native(self._program.with_name("libggml-cpu.so"))

    def run(self, path, depth, options, flags):
        return speeds_of(timed_tests([self._program, "-m", path, *workload(options), "-d", depth, *flags.split()]))


class Ik:
    name = "ik_llama.cpp"
    # Repacking at run time, huge pages and merged matrices, and whether flash attention helps beside them.
    flag_sets = ["-rtr 0", "-rtr 1", "-rtr 0 -thp 1 -mqkv 1 -muge 1", "-rtr 1 -thp 1 -mqkv 1 -muge 1", "-rtr 1 -fa 0"]

    def __init__(self, options):
        # Its source's folder has that name too.
        programs = filter(Path.is_file, options.ik.resolve().glob("**/llama-bench"))
        self._program = next(programs, None) or sys.exit(f"{options.ik} has no llama-bench.")
        # Where the processor has bf16, a cache of it makes attention faster, with 8 significant bits to f16's 11.
        self.cache_flags = ["-ctk bf16 -ctv bf16"] if "+avx512bf16" in target.FEATURES else []

    def run(self, path, depth, options, flags):
        if depth:
            return self._run_at_depth(path, depth, options, flags)
        return speeds_of(timed_tests([self._program, "-m", path, *flags.split(), *workload(options)]))

    def _run_at_depth(self, path, depth, options, flags):
        """Its llama-bench has no depth. This program times both phases after every so many prompts."""
        program = self._program.with_name("llama-sweep-bench")
        if not program.is_file() or depth % options.prompt_tokens:
            sys.exit(f"A depth needs {program}, and must be a multiple of the prompt's length.")
        switches = []
        for flag, value in re.findall(r"(\S+) (\S+)", flags):
            if flag not in ("-rtr", "-thp", "-mqkv", "-muge"):
                switches += [flag, value]
            elif value == "1":  # these take no value here
                switches.append(flag)
        sizes = ["-c", depth + options.prompt_tokens, "-ub", options.prompt_tokens, "-n", DECODE_TOKENS]
        stride = ["--sweep-stride", depth // options.prompt_tokens]
        command = [program, "-m", path, "-t", options.threads, *switches, *sizes, *stride, "--output-format", "jsonl"]
        with tempfile.TemporaryDirectory() as folder:  # for the log that it leaves
            done = subprocess.run([*map(str, command)], check=True, capture_output=True, cwd=folder)
        tests = [json.loads(line) for line in done.stderr.splitlines() if line.startswith(b'{"n_kv_max"')]
        [test] = [test for test in tests if test["n_kv"] == depth]
        return {"prompt": test["speed_pp"], "decode": test["speed_tg"]}


def check_is_native(library):
    """A build without vector instructions is ten times slower, and a ratio against it means nothing."""
    backend = ctypes.CDLL(library)
    if not (backend.ggml_cpu_has_avx2() or backend.ggml_cpu_has_neon()):
        sys.exit(f"{library} was built without AVX2. Build it with -DGGML_NATIVE=ON.")


def workload(options):
    return ["-p", options.prompt_tokens, "-n", DECODE_TOKENS, "-r", options.repeats, "--threads", options.threads]


def run_rigtune(path, depth, options):
    result = result_of("bench", path, *workload(options), "-d", depth)
    return {phase: result[f"{phase}_tps"] for phase in PHASES}


def alternate(sides, turns):
    """Return each side's speeds, by side and phase."""
    runs = defaultdict(list)
    for turn in range(turns):
        for side, run in sides[:: -1 if turn % 2 else 1]:
            for phase, speed in run().items():
                runs[side, phase].append(speed)
    return runs


def fastest(flag_sets, runs, phase):
    return max(flag_sets, key=lambda flags: statistics.median(runs[flags, phase]))


def shortlist(peer, flag_sets, path, depth, options, turns):
    """Those that are fastest in either phase."""
    if len(flag_sets) <= len(PHASES):
        return flag_sets
    runs = alternate([(flags, partial(peer.run, path, depth, options, flags)) for flags in flag_sets], turns)
    return list(dict.fromkeys(fastest(flag_sets, runs, phase) for phase in PHASES))


def best_flag_sets(peer, path, depth, options):
    """All are tried at no depth. The best are then tried at the real one, with each type of cache."""
    best = shortlist(peer, peer.flag_sets, path, 0, options, turns=2)
    best = best + [f"{flags} {cache}" for flags in best for cache in peer.cache_flags if "-fa 0" not in flags]
    return shortlist(peer, best, path, depth, options, turns=1) if depth else best


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare(case, peer, options):
    name, _, depth = case.partition("@")
    path = options.models.resolve() / f"{name}.gguf"
    depth = int(depth or 0)
    flag_sets = best_flag_sets(peer, path, depth, options)
    sides = [(flags, partial(peer.run, path, depth, options, flags)) for flags in flag_sets]
    sides.insert(1, ("rigtune", partial(run_rigtune, path, depth, options)))
    runs = alternate(sides, options.runs)

    cells = [name + (f", depth {depth}" if depth else "")]
    for phase in PHASES:
        flags = fastest(flag_sets, runs, phase)
        ours, theirs = runs["rigtune", phase], runs[flags, phase]
        cells.append(f"{statistics.median(ours):.0f} / {statistics.median(theirs):.0f} (`{flags}`)")
        cells.append(spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f"))
    if options.no_bandwidth:
        return [*cells, "not measured"]
    return [*cells, share_of_reads(path, depth, int(options.threads))]


def folder_or_none(text):
    return Path(text) if text else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=folder_or_none)
    parser.add_argument("--ik", type=folder_or_none, help="a folder that holds ik_llama.cpp's llama-bench")
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--build", default="build", help="llama.cpp's build folder, inside --llama-cpp")
    parser.add_argument("--threads", default=str(len(result_of("topology")["cores"])))
    parser.add_argument("--runs", type=int, default=5, help="alternations")
    parser.add_argument("--repeats", type=int, default=2, help="timed tests within a run")
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--flash-attention", type=lambda text: text.split(","), default="on,off", help="llama.cpp's")
    parser.add_argument("--no-bandwidth", action="store_true")
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL[@DEPTH]")
    options = parser.parse_args()
    peers = [peer(options) for peer, folder in ((LlamaCpp, options.llama_cpp), (Ik, options.ik)) if folder]
    if not peers:
        parser.error("give --llama-cpp, --ik or both")
    instruction_set = result_of("bench", "-p", 2, "-n", 1)["instruction_set"]
    print(f"{result_of('topology')['cpu_name']}, {instruction_set}, {options.threads} threads.")
    print(f"Ratios are medians of {options.runs} alternating runs, with their range.")
    for peer in peers:
        print(f"\n| Rigtune / {peer.name} | Prompt tokens/s | Ratio | Decode tokens/s | Ratio | Share of plain reads |")
        print("|---" * 6 + "|")
        for case in options.cases:
            print("|", " | ".join(compare(case, peer, options)), "|", flush=True)


if __name__ == "__main__":
    main()
