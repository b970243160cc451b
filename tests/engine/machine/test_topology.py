import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from rigtune import InputError, Settings
from rigtune.engine.base.idlist import format_ids, parse_ids
from rigtune.engine.base.settings import PLACEMENTS
from rigtune.engine.machine import gpus
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.topology import read_topology
from support.machine_trees import TREES, write_machine
from support.machines import EXPECTED, needs_captures, root_of, write_tree

needs_hwloc = pytest.mark.skipif(not shutil.which("hwloc-calc"), reason="hwloc is not installed")


class _Topologies(dict):
    def __missing__(self, key):
        return self.setdefault(key, read_topology(root_of(key)))


@pytest.fixture(scope="module")
def captured():
    return _Topologies()


@needs_hwloc
@pytest.mark.parametrize("key", TREES)
def test_a_made_up_tree_agrees_with_hwloc(captured, key):
    variables = {
        "PATH": os.environ["PATH"],
        "HWLOC_FSROOT": str(root_of(key)),
        "HWLOC_COMPONENTS": "linux,stop",
        "HWLOC_KEEP_NVIDIA_GPU_NUMA_NODES": "1",
    }
    listing = subprocess.check_output(["lstopo-no-graphics", "--disallowed", "--of", "xml"], env=variables)
    machine = ElementTree.fromstring(listing).find("object")

    def ids(element, attribute="cpuset"):
        mask = sum(int(word or "0", 16) << 32 * n for n, word in enumerate(element.get(attribute).split(",")[::-1]))
        return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)

    def all_of(kind):
        return machine.findall(f".//object[@type='{kind}']")

    topology = captured[key]
    assert {core.cpus for core in topology.cores} == set(map(ids, all_of("Core")))
    assert {domain.cpus for domain in topology.l3_domains} == set(map(ids, all_of("L3Cache")))
    assert {cpu: core.package for core in topology.cores for cpu in core.cpus} == {
        cpu: int(package.get("os_index")) for package in all_of("Package") for cpu in ids(package)
    }
    nodes = {int(node.get("os_index")): node for node in all_of("NUMANode")}
    assert {n.id: n.memory_bytes for n in topology.nodes} == {n: int(nodes[n].get("local_memory", 0)) for n in nodes}
    assert all(node.cpus == ids(nodes[node.id]) for node in topology.nodes if node.cpus)
    assert topology.allowed_cpus == ids(machine, "allowed_cpuset")
    with_memory = {node.id for node in topology.host_nodes if node.memory_bytes}
    assert set(topology.allowed_memory_nodes) == with_memory.intersection(ids(machine, "allowed_nodeset"))


@pytest.mark.parametrize(
    ("key", "description", "remark"),
    [
        ("four-sockets", "Made-up CPU: 4 sockets, 8 cores (16 threads), 4 NUMA nodes, 64.0 GiB", None),
        ("arm-hybrid", "Arm Cortex-X925 + Cortex-A725: 2 sockets, 8 cores (8 threads), 2 NUMA nodes, 32.0 GiB", None),
        (
            "gpu-nodes",
            "2 NUMA nodes (and 2 of GPU memory), 32.0 GiB of memory, 2 GPUs",
            "This process may use the memory of node 0, and not that of node 8: placement offers no choice",
        ),
        ("uneven-nodes", "5 cores (5 threads), 3 NUMA nodes, 32.0 GiB", None),
    ],
)
def test_a_machine_in_a_sentence(captured, key, description, remark):
    remarks = captured[key].remarks()
    assert description in captured[key].describe()
    assert remarks[0].startswith(remark) if remark else remarks == []


def test_sockets_are_counted_from_0_and_every_pair_has_a_distance(captured):
    assert [captured["arm-hybrid"].socket_of(node) for node in (0, 1, 2)] == [0, 1, None]
    ring = {(0, 1): 16, (0, 2): 22, (0, 3): 16, (1, 2): 16, (1, 3): 22, (2, 3): 16}
    assert captured["four-sockets"].socket_distances() == ring


def test_a_decoded_name_leaves_the_fingerprint_of_saved_profiles_alone(captured, tmp_path):
    unnamed = read_topology(write_tree(write_machine("arm-hybrid", tmp_path), {"proc/cpuinfo": ""}))
    assert unnamed.cpu_name is None
    assert unnamed.fingerprint == captured["arm-hybrid"].fingerprint


def test_an_arm_core_that_is_not_listed_keeps_its_numbers(tmp_path):
    files = {"proc/cpuinfo": "CPU implementer\t: 0x4e\nCPU part\t: 0xfff"}
    assert read_topology(write_tree(write_machine("arm-hybrid", tmp_path), files)).cpu_name == "NVIDIA core 0xfff"


def test_a_gpus_link_is_the_worse_of_card_and_port(tmp_path):
    port = "sys/devices/pci0000:00/0000:00:01.0"
    files = {f"{port}/max_link_width": 8, f"{port}/max_link_speed": "32.0 GT/s PCIe"}
    card = {"vendor": "0x10de", "class": "0x030000", "max_link_width": 16, "max_link_speed": "16.0 GT/s PCIe"}
    write_tree(tmp_path, files | {f"{port}/0000:01:00.0/{name}": text for name, text in card.items()})
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices/0000:01:00.0").symlink_to(tmp_path / port / "0000:01:00.0")
    assert [gpu.link for gpu in gpus.read_gpus(tmp_path, {0: (0,)})] == ["PCIe 4 x8"]


def test_gpus_are_named_without_a_driver_and_counted_as_nvidia_smi_does(tmp_path, monkeypatch):
    listing = "1002  AMD\n\t2204  Not this\n10de  NVIDIA\n# remark\n\t2204  GA102 [GeForce RTX 3090]\n"
    files = {"pci.ids": listing + "\t\t1043 87b3  Card\n10df  Other\n\t0abc  Not this"}
    devices = [("0x8086", "0x46a6"), ("0x1a03", "0x2000"), ("0x10de", "0x2204"), ("0x10de", "0x0abc")]
    for bus, (vendor, device) in enumerate(devices):
        folder = f"sys/bus/pci/devices/0000:0{bus}:00.0"
        files |= {f"{folder}/vendor": vendor, f"{folder}/device": device, f"{folder}/class": "0x030000"}
    monkeypatch.setattr(gpus, "PCI_LISTS", (tmp_path / "absent", tmp_path / "pci.ids"))
    assert [gpu.title for gpu in gpus.read_gpus(write_tree(tmp_path, files), {0: (0,)})] == [
        "GPU 0 (NVIDIA GeForce RTX 3090)",
        "GPU 1 (NVIDIA device 0abc)",
        "GPU 2 (Intel device 46a6)",
    ]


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


@pytest.mark.parametrize("key", [*TREES, *EXPECTED])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_machine_gets_one_thread_a_core_and_homes_with_memory(captured, key, placement):
    topology = captured[key]
    arranged = arrange(topology, Settings(placement=placement))
    seated = {seat.cpu for seat in arranged.decode}
    assert seated <= set(topology.allowed_cpus)
    assert all(len(seated & set(core.cpus)) == 1 for core in topology.cores if core.cpus[0] in topology.allowed_cpus)
    empty = {node.id for node in topology.nodes if node.memory_bytes == 0}
    assert not empty & {node for home in arranged.homes for node in home.nodes}


@pytest.mark.parametrize(
    ("key", "fast", "slow"),
    [
        ("arm-hybrid", 4, 4),
        ("four-sockets", 8, 0),
        ("hybrid-raptorlake", 6, 8),
        ("hybrid-cpu-atom", 4, 8),
        ("arm-dgx-spark", 10, 10),
        ("epyc-2s-8node", 48, 0),
    ],
)
def test_efficiency_cores(captured, key, fast, slow):
    assert sorted(core.efficiency for core in captured[key].cores) == [False] * fast + [True] * slow


@needs_captures
def test_gpus_are_found_and_management_displays_are_not(captured):
    (p100,) = captured["vm-nvidia-p100"].gpus
    assert p100.name in ("NVIDIA Tesla P100 PCIe 16GB", "NVIDIA device 15f8")  # with and without pci.ids
    assert p100.node == 0
    assert captured["xeon-2s-alternating"].gpus == captured["xeon-2s-dimms"].gpus == []
    power9 = captured["power9-gpu-nodes"]
    assert sorted(gpu.node for gpu in power9.gpus) == [0, 0, 0, 8, 8, 8]
    assert sorted(gpu.memory_node for gpu in power9.gpus) == list(range(250, 256))
    assert max(power9.allowed_memory_nodes) < 250


@pytest.mark.parametrize("key", ["four-sockets", "sparse-node-ids"])
def test_distances_follow_sparse_ids(captured, key):
    for node in captured[key].nodes:
        assert [other for other, distance in node.distances.items() if distance == 10] == [node.id]


@needs_hwloc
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
