"""Machines other than this one: public captures, where they are at hand, and made-up layouts."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from rigtune.engine.machine.topology import Core, L3Domain, Node, Topology

CAPTURES = Path(os.environ.get("RIGTUNE_CAPTURES", Path(__file__).parents[3] / "shared")) / "machines"
EXPECTED = json.loads((CAPTURES / "expected.json").read_text()) if CAPTURES.exists() else {}
needs_captures = pytest.mark.skipif(not EXPECTED, reason="no machine captures: see docs/development.md")


def extract_capture(key, folder):
    subprocess.run(["tar", "-xf", CAPTURES / EXPECTED[key]["archive"], "-C", folder], check=True)
    return folder / EXPECTED[key]["root"]


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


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
