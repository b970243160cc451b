"""Runs inside the guest, where starting Python is slow, and records everything that the tests ask about."""

import ctypes
import errno
import hashlib
import os
import re
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import psutil

from rigtune import RigtuneError, Settings
from rigtune.engine.base.events import Notice, ignore
from rigtune.engine.base.phase import Phase
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.evidence import gather_evidence
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.telemetry.bandwidth import measurement, probe
from rigtune.engine.telemetry.doctor.examination import diagnose, take_survey
from rigtune.engine.telemetry.monitor.sampling import Monitor
from rigtune.engine.tuning.llama import build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.running.backend import LlamaBackend
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.prediction import ordering
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import TrialStarted
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.tuner import tune

CASES = {
    "one thread": {"threads": 1},
    "first-touch": {},
    "interleave": {"placement": "interleave"},
    "mirror": {"placement": "mirror"},
    "socket mirror": {"placement": "mirror", "mirror_scope": "socket"},
    "row-split": {"placement": "row-split"},
    "uneven row-split": {"placement": "row-split", "threads": 3, "huge_pages": False},
    "more prompt threads": {"placement": "row-split", "threads": 3, "batch_threads": 4},
    "node 1": {"placement": "row-split", "nodes": "1"},
    "node 2": {"placement": "row-split", "nodes": "2"},
    "nodes 0 and 2": {"placement": "interleave", "nodes": "0,2"},
}
NUMA_BALANCING = Path("/proc/sys/kernel/numa_balancing")


def pages_by_node(region):
    """The kernel's own count of every page, read without any of the product's code."""
    lines = Path("/proc/self/numa_maps").read_text().splitlines()
    (line,) = (line for line in lines if line.startswith(f"{region.address:x} "))
    return {int(word[1 : word.index("=")]): int(word.partition("=")[2]) for word in line.split() if word[0] == "N"}


def run(model, **settings):
    events, tokens = [], np.random.default_rng(0).integers(256, size=12).tolist()
    try:
        with Runner(model, Settings(context=256, **settings), events.append) as runner:
            sequence = runner.sequences.acquire()
            logits = [runner.evaluate(sequence, tokens[:8], 8)]
            logits += [runner.evaluate(sequence, [token]) for token in tokens[8:]]
            decoders = runner.pools[Phase.DECODE]
            of_weights = [step.reads_weights for step in decoders.steps]
            threads = [
                {
                    "nodes": [
                        int(n.name[4:]) for c in cpus for n in Path(f"/sys/bus/cpu/devices/cpu{c}").glob("node*")
                    ],
                    "weight_pages": pages_by_node(runner.weights.regions[thread.home]),
                    "read_bytes": int(counters["read_bytes"][of_weights].sum()),
                }
                for thread, cpus, counters in zip(
                    decoders.threads, decoders.affinities(), decoders.counters, strict=True
                )
            ]
            return {
                "logits": hashlib.sha256(np.vstack(logits).tobytes()).hexdigest(),
                "threads": threads,
                "evidence": gather_evidence(runner),
                "notices": [event.message for event in events if isinstance(event, Notice)],
            }
    except RigtuneError as error:
        return {"error": str(error), "events": len(events)}


def run_in_cgroup(model, **limits):
    top = Path("/sys/fs/cgroup")
    (top / "cgroup.subtree_control").write_text("+cpuset +cpu +memory")
    (top / "job").mkdir()
    for name, value in limits.items():
        (top / "job" / name.replace("_", ".")).write_text(value)
    (top / "job/cgroup.procs").write_text(str(os.getpid()))
    try:
        return run(model, placement="mirror")
    finally:
        (top / "cgroup.procs").write_text(str(os.getpid()))
        (top / "job").rmdir()
        os.sched_setaffinity(0, range(os.cpu_count()))


def watch_dimms():
    """Return what the sensors read, and how many samples it takes to show a change."""
    with Monitor(read_topology()) as monitor:
        samples = monitor.samples(wait_seconds=30)
        before = next(samples).dimms
        subprocess.run(["dimm-temp", "0x18", "81"], check=True)
        return {"before": before, "after": [next(samples).dimms for _ in range(2)]}


def examine(model_path):
    """Cache a file on node 1, and read it from two siblings of node 0."""
    reader = (
        "import hashlib, mmap, os, sys, threading; os.sched_setaffinity(0, {4}); "
        "open(sys.argv[1], 'wb').write(bytes(2**26)); file = open(sys.argv[1]); "
        "data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); hashlib.md5(data); print(flush=True)\n"
        "def spin(cpu):\n os.sched_setaffinity(0, {cpu})\n while True: hashlib.md5(data)\n"
        "threading.Thread(target=spin, args=[1]).start(); spin(0)"
    )
    NUMA_BALANCING.write_text("0")
    with subprocess.Popen([sys.executable, "-S", "-c", reader, model_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        Path("/proc/sys/vm/zone_reclaim_mode").write_text("1")
        try:
            return diagnose(take_survey(Path("/"), process.pid, False, ignore))
        finally:
            process.kill()
            Path("/proc/sys/vm/zone_reclaim_mode").write_text("0")


def place_llama_server(program, path):
    """For each policy in turn, the trial and the kernel's own count of the model's pages."""
    model, command, found = open_model(path), LlamaCommand(program=program, options=[["--fit", "off"]]), {}
    backend = LlamaBackend(command, build.probe(command), model, read_topology(), Workload(2, 2), ignore)
    for memory, cpus in (("bind:1", "4"), ("interleave:0-1", "0,4"), ("bind:0", "0")):
        trial = backend.measure(
            "placement", LlamaSettings(threads=1, context=256, memory=memory, cpus=cpus), 1, True, 900
        )
        pages = Counter()
        for child in psutil.Process().children():
            lines = [
                line for line in Path(f"/proc/{child.pid}/numa_maps").read_text().splitlines() if path.name in line
            ]
            for node, count in re.findall(r" N(\d+)=(\d+)", " ".join(lines)):
                pages[node] += int(count)
        found[memory] = {"trial": trial, "pages": pages}
    backend.close()
    return found


def stop_after_placement(event):
    opening = (TrialStage.BASELINE, TrialStage.START, TrialStage.PLACEMENT)
    if isinstance(event, TrialStarted) and event.stage not in opening:
        raise KeyboardInterrupt


def deny_policy_calls():
    """Install a seccomp filter that refuses what Docker's default profile refuses."""
    load_number, jump_if_equal, give, fail, allow = 0x20, 0x15, 0x06, 0x50000 | errno.EPERM, 0x7FFF0000
    program = [(load_number, 0, 0, 0)]
    for number in (237, 238, 239, 279):  # mbind, set_mempolicy, get_mempolicy, move_pages
        program += [(jump_if_equal, 0, 1, number), (give, 0, 0, fail)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in [*program, (give, 0, 0, allow)]))
    set_seccomp, filter_mode = 22, 2
    header = struct.pack("HP", len(program) + 1, ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(set_seccomp, ctypes.c_ulong(filter_mode), header) == 0


def main(layout, small_path, large_path):
    small, out = open_model(Path(small_path)), Path(os.environ["GUEST_OUT"])
    found = {"topology": read_topology()} | {name: run(small, **settings) for name, settings in CASES.items()}
    if layout == "4n":
        found["large mirror"] = run(open_model(Path(large_path)), placement="mirror")
    if layout == "2s":
        request = TuningRequest(
            embedded=Settings(), workload=Workload(4, 2), budget_seconds=10**4, out=str(out / "tuned.toml")
        )
        ordering.completed = lambda rates, *_: rates  # measuring them would compile more kernels, in emulation
        tune(small, request, stop_after_placement)
        found["cpuset"] = run_in_cgroup(small, cpuset_cpus="4-7", cpuset_mems="1", cpu_max="150000 100000")
        found["memory limit"] = run_in_cgroup(open_model(Path(large_path)), memory_max="600M")
        found |= {"dimms": watch_dimms(), "doctor": examine("/dev/shm/model.gguf")}
        if program := os.environ["RIGTUNE_LLAMA_SERVER"]:
            found["llama-server"] = place_llama_server(program, Path(small_path).with_name("chat.gguf"))
    if layout == "odd":
        measurement._ROUNDS, measurement._STREAM_COUNTS, probe._MIN_TOTAL_BYTES = 1, (1,), 2**24  # emulation is slow
        found["bandwidth"] = measurement.measure_bandwidth(read_topology(), Settings(), ignore)
    NUMA_BALANCING.write_text("0")  # or it moves pages that no policy binds, whenever its scan comes round
    deny_policy_calls()
    found |= {f"denied {name}": run(small, placement=name) for name in ("mirror", "row-split")}
    (out / "found.json").write_bytes(msgspec.json.encode(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
