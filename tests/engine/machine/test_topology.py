import os
import shutil
import subprocess

import pytest

from rigtune import InputError, Settings
from rigtune.engine.idlist import format_ids, parse_ids
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.settings import PLACEMENTS
from support.machines import EXPECTED, extract_capture, needs_captures, write_tree


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    return {key: read_topology(extract_capture(key, tmp_path_factory.mktemp("capture"))) for key in EXPECTED}


@needs_captures
@pytest.mark.parametrize("key", EXPECTED)
def test_a_capture_agrees_with_hwloc(captured, key):
    topology, expected = captured[key], EXPECTED[key]
    found = {
        "online_cpulist": format_ids(cpu for core in topology.cores for cpu in core.cpus),
        "logical_cpus_online": sum(len(core.cpus) for core in topology.cores),
        "physical_cores": len(topology.cores),
        "packages": len(topology.packages),
        "l3_domains": len(topology.l3_domains),
        "first_core_cpus": format_ids(topology.cores[0].cpus),
    }
    if "allowed_cpulist" in expected:
        found["allowed_cpulist"] = format_ids(topology.allowed_cpus)
        found["allowed_nodes"] = format_ids(topology.allowed_memory_nodes)
    assert found == {name: expected[name] for name in found}
    assert [(n.id, format_ids(n.cpus), n.memory_bytes and n.memory_bytes // 1024) for n in topology.nodes] == [
        (node["id"], node["cpulist"], node["memory_kb"]) for node in expected["numa_nodes"]
    ]


@needs_captures
@pytest.mark.parametrize("key", EXPECTED)
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_capture_gets_one_thread_a_core_and_homes_with_memory(captured, key, placement):
    topology = captured[key]
    arranged = arrange(topology, Settings(placement=placement))
    seated = {seat.cpu for seat in arranged.decode}
    assert seated <= set(topology.allowed_cpus)
    assert all(len(seated & set(core.cpus)) == 1 for core in topology.cores if core.cpus[0] in topology.allowed_cpus)
    empty = {node.id for node in topology.nodes if node.memory_bytes == 0}
    assert not empty & {node for home in arranged.homes for node in home.nodes}


@needs_captures
@pytest.mark.parametrize(
    ("key", "fast", "slow"),
    [("hybrid-raptorlake", 6, 8), ("hybrid-cpu-atom", 4, 8), ("arm-dgx-spark", 10, 10), ("epyc-2s-8node", 48, 0)],
)
def test_efficiency_cores(captured, key, fast, slow):
    assert sorted(core.efficiency for core in captured[key].cores) == [False] * fast + [True] * slow


@needs_captures
def test_gpus_are_found_and_management_displays_are_not(captured):
    assert [(gpu.name, gpu.node) for gpu in captured["vm-nvidia-p100"].gpus] == [("NVIDIA GPU", 0)]
    assert captured["xeon-2s-alternating"].gpus == captured["xeon-2s-dimms"].gpus == []
    power9 = captured["power9-gpu-nodes"]
    assert sorted(gpu.node for gpu in power9.gpus) == [0, 0, 0, 8, 8, 8]
    assert sorted(gpu.memory_node for gpu in power9.gpus) == list(range(250, 256))
    assert max(power9.allowed_memory_nodes) < 250


@needs_captures
def test_distances_follow_sparse_ids(captured):
    for node in captured["sparse-node-ids"].nodes:
        assert [other for other, distance in node.distances.items() if distance == 10] == [node.id]


@pytest.mark.skipif(not shutil.which("hwloc-calc"), reason="hwloc is not installed")
def test_this_machine_agrees_with_hwloc():
    def cpus_of(place):
        command = ["hwloc-calc", "--disallowed", "--physical-output", "--intersect", "pu", place]
        return parse_ids(subprocess.check_output(command, text=True))

    topology = read_topology()
    assert {core.cpus for core in topology.cores} == {cpus_of(f"core:{n}") for n in range(len(topology.cores))}
    assert sorted(cpu for core in topology.cores for cpu in core.cpus) == list(cpus_of("all"))
    assert set(topology.allowed_cpus) == os.sched_getaffinity(0)


def test_a_kernel_without_numa_has_one_node(tmp_path):
    files = {"sys/devices/system/cpu/cpu0/online": 1, "proc/meminfo": "MemTotal:  2048 kB"}
    (node,) = read_topology(write_tree(tmp_path, files)).nodes
    assert (node.cpus, node.memory_bytes) == ((0,), 2**21)


def test_a_folder_that_is_no_capture_is_refused(tmp_path):
    with pytest.raises(InputError, match="No CPUs are listed"):
        read_topology(tmp_path)
