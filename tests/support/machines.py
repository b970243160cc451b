"""Machines other than this one: public captures, where they are at hand, and made-up layouts."""

import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from rigtune.engine.machine.topology import Core, L3Domain, Node, Topology
from support.machine_trees import TREES, write_machine, write_tree

CAPTURES = Path(os.environ.get("RIGTUNE_CAPTURES", Path(__file__).parents[3] / "shared")) / "machines"
EXPECTED = json.loads((CAPTURES / "expected.json").read_text()) if CAPTURES.exists() else {}
needs_captures = pytest.mark.skipif(not EXPECTED, reason="no machine captures: see docs/development.md")
SENSORS = CAPTURES.with_name("sensors")
needs_sensors = pytest.mark.skipif(not SENSORS.exists(), reason="no sensor captures: see docs/development.md")


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="rigtune-machines-")


@cache
def root_of(key):
    """The sysroot of a made-up tree or a capture. It is written once and shared, so leave it as it is."""
    folder = Path(_scratch().name, key)
    if key in TREES:
        return write_machine(key, folder)
    if not EXPECTED:
        pytest.skip(needs_captures.kwargs["reason"])
    folder.mkdir()
    subprocess.run(["tar", "-xf", CAPTURES / EXPECTED[key]["archive"], "-C", folder], check=True)
    return folder / EXPECTED[key]["root"]


def made_up_machine(sockets=2, nodes_per_socket=1, l3_per_node=1, cores_per_l3=4, smt=2, **overrides):
    """Numbered as most servers are: every core's first CPU, then every second."""
    per_node = l3_per_node * cores_per_l3
    count, node_ids = sockets * nodes_per_socket * per_node, range(sockets * nodes_per_socket)
    cores = [
        Core(tuple(range(n, count * smt, count)), n // per_node // nodes_per_socket, n // per_node, n // cores_per_l3)
        for n in range(count)
    ]

    def cpus(**wanted):
        ((name, value),) = wanted.items()
        return tuple(sorted(cpu for core in cores if getattr(core, name) == value for cpu in core.cpus))

    def distance(a, b):
        return 10 if a == b else 12 if a // nodes_per_socket == b // nodes_per_socket else 32

    values = {
        "cpu_name": "Made-up CPU",
        "cores": cores,
        "nodes": [Node(n, cpus(node=n), 2**36, {other: distance(n, other) for other in node_ids}) for n in node_ids],
        "l3_domains": [L3Domain(cpus(l3=index), 2**25) for index in range(count // cores_per_l3)],
        "allowed_cpus": tuple(range(count * smt)),
        "allowed_memory_nodes": tuple(node_ids),
    }
    return Topology(**values | overrides)


def write_two_sockets(root, files=None, cores=4):
    """A made-up sysroot with a node, an L3 cache and a GPU on each socket. CPU n's sibling is n + 2 * cores."""
    count = 2 * cores
    tree = {
        "proc/cpuinfo": "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 79\nmodel name : Made-up CPU",
        "proc/stat": "cpu 0\n" + "\n".join(f"cpu{cpu} 0 0 0 0 0 0 0 0" for cpu in range(2 * count)),
        "sys/devices/system/cpu/online": f"0-{2 * count - 1}",
    }
    for socket in range(2):
        own = [cpu for cpu in range(2 * count) if cpu % count // cores == socket]
        cpus, gpu = ",".join(map(str, own)), f"0000:{8 * socket}3:00.0"
        folders = {
            f"sys/devices/system/node/node{socket}": {
                "cpulist": cpus,
                "distance": ("10 21", "21 10")[socket],
                "meminfo": f"Node {socket} MemTotal: {2**27} kB",
            },
            f"sys/bus/pci/devices/{gpu}": {
                "vendor": "0x10de",
                "class": "0x030000",
                "numa_node": socket,
                "max_link_width": 16,
                "max_link_speed": "8.0 GT/s PCIe",
            },
            f"proc/driver/nvidia/gpus/{gpu}": {"information": "Model: Made-up GPU\nGPU UUID: GPU-secret"},
        }
        for cpu in own:
            folders[f"sys/devices/system/cpu/cpu{cpu}"] = {
                "topology/physical_package_id": socket,
                "topology/core_cpus_list": f"{cpu % count},{cpu % count + count}",
                "cache/index3/level": 3,
                "cache/index3/id": 7 - socket,
                "cache/index3/size": "35840K",
                "cache/index3/shared_cpu_list": cpus,
            }
        tree |= {f"{folder}/{name}": text for folder, texts in folders.items() for name, text in texts.items()}
    return write_tree(root, tree | (files or {}))


def udev_slots(**gib_by_locator):
    """Files for a sysroot whose slots are such as P1_DIMMA1=32. Modules are rated 2400 MT/s and run at 2133."""
    lines = []
    for number, (locator, gib) in enumerate(gib_by_locator.items()):
        filled = {"SIZE": gib * 2**30, "TYPE": "DDR4", "SPEED_MTS": 2400, "CONFIGURED_SPEED_MTS": 2133}
        fields = {"LOCATOR": locator, "SERIAL_NUMBER": "secret", **(filled if gib else {"PRESENT": 0})}
        lines += [f"E:MEMORY_DEVICE_{number}_{key}={value}" for key, value in fields.items()]
    return {"run/udev/data/+dmi:id": "\n".join(lines)}


def hwmon(number, name, **files):
    return {f"sys/class/hwmon/hwmon{number}/{file}": text for file, text in {"name": name, **files}.items()}


def install_program(monkeypatch, folder, name, script):
    """Put a shell script ahead of any real program of that name."""
    write_tree(folder / "bin", {name: f"#!/bin/sh\n{script}"})
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
