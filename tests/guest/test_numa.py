"""Placement on a real multi-socket kernel. Each layout boots once; probe.py is what runs there."""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from rigtune.engine.tuning.store.profile import read_profile
from support.commands import result_of
from support.llama import REAL_SERVER, needs_real_server
from support.models import random_model, write_chat_model

pytestmark = pytest.mark.guest
HERE = Path(__file__).parent
GUEST_CPU = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+f16c,+fma"}
LAYOUTS = ["2s", "4n", "odd"]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    model = random_model("qwen3moe", ["Q4_K"], width=256, hidden=256, experts=128, used=2, vocabulary=512)
    small = model.write(folder / "small.gguf")
    model.tensors["token_embd.weight"] = model.tensors["output.weight"] = ("Q8_0", np.zeros((2**22, 272), np.uint8))
    large = model.write(folder / "large.gguf")  # over 1 GiB of weights
    result_of("bench", small, "-p", 2, "-n", 1, env=os.environ | GUEST_CPU)  # compiling in the guest is very slow
    variables = GUEST_CPU | {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"], "OPENBLAS_NUM_THREADS": "1"}
    variables["RIGTUNE_LLAMA_SERVER"] = REAL_SERVER or ""
    write_chat_model(folder / "chat.gguf", experts=512, used=1)

    @cache
    def boot(layout):
        command = ["env", *map("=".join, variables.items()), sys.executable, HERE / "probe.py", layout, small, large]
        done = subprocess.run(
            [HERE / "numa-guest", "--layout", layout, "--timeout", "3600", "--", *command],
            env=os.environ | {"GUEST_OUT": str(folder / layout)},
            capture_output=True,
            text=True,
        )
        return done, folder / layout

    def found_in(layout):
        done, out = boot(layout)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads((out / "found.json").read_text()) | {"profile": out / "tuned.toml"}

    yield found_in
    large.unlink()


def local_shares(run):
    """For each thread, the share of its weights' pages that lie on the node that it is pinned to."""
    assert all(len(thread["nodes"]) == 1 for thread in run["threads"])
    return [t["weight_pages"].get(str(t["nodes"][0]), 0) / sum(t["weight_pages"].values()) for t in run["threads"]]


def nodes_holding(run):
    return {int(node) for thread in run["threads"] for node in thread["weight_pages"]}


@pytest.mark.parametrize(("layout", "cpus", "nodes"), [("2s", 8, 2), ("4n", 4, 4), ("odd", 4, 3)])
def test_topology(guest, layout, cpus, nodes):
    topology = guest(layout)["topology"]
    assert (len(topology["allowed_cpus"]), len(topology["cores"]), len(topology["nodes"])) == (cpus, 4, nodes)


@pytest.mark.parametrize("layout", ["2s", "4n"])
@pytest.mark.parametrize("case", ["mirror", "row-split", "uneven row-split", "denied mirror", "denied row-split"])
def test_weights_are_local_to_the_threads_that_read_them(guest, layout, case):
    run = guest(layout)[case]
    assert len(nodes_holding(run)) > 1 and min(local_shares(run)) >= 0.99
    reported = run["evidence"]["pages"]["details"]
    assert all(reported[kind]["local_share"] >= 0.99 for kind in ("weights", "kv_cache", "scratch")), reported
    assert all(node["local_share"] >= 0.99 for node in run["evidence"]["traffic"]["details"]["nodes"])


@pytest.mark.parametrize(("layout", "nodes"), [("2s", 2), ("4n", 4)])
def test_the_evidence_shows_remote_pages_when_there_are_some(guest, layout, nodes):
    run = guest(layout)["interleave"]
    assert local_shares(run) == pytest.approx([1 / nodes] * 4, abs=0.12)
    assert run["evidence"]["pages"]["details"]["weights"]["local_share"] == pytest.approx(1 / nodes, abs=0.02)
    assert run["evidence"]["policy"]["details"]["weights"] == [f"interleave 0-{nodes - 1}"]


def test_a_node_with_threads_in_one_phase_is_reported_as_reading_remotely(guest):
    both_nodes_decode, one_does_not = (guest(layout)["more prompt threads"] for layout in ("2s", "4n"))
    assert (
        not both_nodes_decode["notices"] and "weights 100.0% local" in both_nodes_decode["evidence"]["pages"]["summary"]
    )
    assert one_does_not["notices"][0].startswith("Node 3 has threads for only one")
    assert "node 3 read 0.0% locally" in one_does_not["evidence"]["traffic"]["summary"]


def test_a_mirror_per_socket_stays_on_its_socket(guest):
    for thread in guest("4n")["socket mirror"]["threads"]:
        assert sorted(thread["weight_pages"]) == (["0", "1"] if thread["nodes"][0] < 2 else ["2", "3"])


@pytest.mark.parametrize("layout", ["2s", "4n"])
@pytest.mark.parametrize("case", ["row-split", "uneven row-split"])
def test_each_node_reads_its_threads_share(guest, layout, case):
    threads, read = guest(layout)[case]["threads"], Counter()
    for thread in threads:
        read[thread["nodes"][0]] += thread["read_bytes"]
    for node, count in Counter(thread["nodes"][0] for thread in threads).items():
        assert read[node] / read.total() == pytest.approx(count / len(threads), rel=0.05)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logits_are_bit_identical(guest, layout):
    digests = [run["logits"] for run in guest(layout).values() if isinstance(run, dict) and "logits" in run]
    assert len(digests) >= 10 and set(digests) == {guest("2s")["one thread"]["logits"]}


@pytest.mark.parametrize("case", ["first-touch", "interleave", "mirror", "socket mirror", "row-split", "node 1"])
def test_a_node_without_memory_borrows_its_neighbours(guest, case):
    run = guest("odd")[case]
    assert nodes_holding(run) == {0}
    assert "Node 1 has no usable memory: its threads use node 0's." in run["notices"]


def test_a_node_without_cpus_holds_weights_only_when_asked(guest):
    assert "Node 2 has none of the chosen CPUs" in guest("odd")["node 2"]["error"]
    assert nodes_holding(guest("odd")["nodes 0 and 2"]) == {0, 2}


def test_denied_policy_calls_are_reported(guest):
    run = guest("2s")["denied row-split"]
    assert "placed by first touch" in run["notices"][0]
    assert run["evidence"]["policy"]["status"] == "unavailable"
    assert run["evidence"]["pages"]["details"]["method"] == "numa_maps"


def test_what_does_not_fit_is_refused_before_loading(guest):
    mirror, limited = guest("4n")["large mirror"], guest("2s")["memory limit"]
    assert all(f"node {node} needs 1.1 GiB and has" in mirror["error"] for node in range(4))
    assert "MiB of memory is free" in limited["error"]
    assert mirror["events"] == limited["events"] == 0


def test_a_cpuset_and_a_quota_are_respected(guest):
    run = guest("2s")["cpuset"]
    assert [thread["nodes"] for thread in run["threads"]] == [[1]] and nodes_holding(run) == {1}


def test_the_tuner_compares_placements_and_each_socket_alone(guest):
    outcome = read_profile(guest("2s")["profile"]).measurements
    assert not any(trial.error for trial in outcome.trials)
    observed = {(t.settings.placement, t.settings.nodes): t.observed_placement for t in outcome.trials}
    assert observed["row-split", "1"].startswith("weights 100.0% local (on node 1)")
    assert observed["mirror", None].startswith("weights 100.0% local (on node 0-1)")
    assert len(outcome.placement_comparison().details["trials"]) == 4


@needs_real_server
@pytest.mark.parametrize(
    ("memory", "on_node_1", "cpus"), [("bind:1", 1, "4"), ("interleave:0-1", 0.5, "0,4"), ("bind:0", 0, "0")]
)
def test_a_real_llama_servers_cached_model_follows_each_new_policy(guest, memory, on_node_1, cpus):
    trial, pages = guest("2s")["llama-server"][memory].values()
    assert not trial["error"] and not trial["marks"] and trial["observed_placement"].endswith(f"on CPUs {cpus}")
    assert sum(pages.values()) > 10_000 and pages.get("1", 0) / sum(pages.values()) == pytest.approx(
        on_node_1, abs=0.05
    )


def test_both_dimms_are_read_and_a_change_shows_within_two_samples(guest):
    dimms = guest("2s")["dimms"]
    assert {dimm["label"]: dimm["celsius"] for dimm in dimms["before"]} == {"jc42 0-0018": 45, "jc42 0-0019": 79}
    assert [dimm["celsius"] for dimm in dimms["after"][-1]] == [81, 79]


def test_the_doctor_finds_what_was_done_wrong(guest):
    findings = {finding["id"]: finding for finding in guest("2s")["doctor"]["findings"]}
    assert set(findings) == {"shared-cores", "cached-model-on-wrong-node", "hot-dimms", "zone-reclaim"}
    assert "64.0 MiB on node 1" in findings["cached-model-on-wrong-node"]["evidence"]


def test_the_matrix_joins_every_node_with_cpus_to_every_node_with_memory(guest):
    found = guest("odd")["bandwidth"]
    assert [(cell["cpu_node"], cell["memory_node"]) for cell in found["matrix"]] == [(0, 0), (0, 2), (1, 0), (1, 2)]
    assert all(cell["bytes_per_second"] and cell["latency_ns"] for cell in found["matrix"])
    assert [point["threads"] for point in found["thread_curve"]] == [1, 2, 3, 4]
