"""Small made-up machines, written as the /sys and /proc that a kernel would show. hwloc reads them too."""

from dataclasses import dataclass, field


@dataclass
class TreeNode:
    id: int
    package: int | None = None
    cores: list[list[int]] = field(default_factory=list)  # each core's CPUs. A node's cores share an L3 cache
    gib: int = 16


@dataclass
class Tree:
    cpuinfo: str
    nodes: list[TreeNode]
    distances: list[str]
    files: dict[str, object] = field(default_factory=dict)


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def _mask(cpus):
    bits = sum(1 << cpu for cpu in cpus)
    return ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in (96, 64, 32, 0))


def _gpu(bus_id, near_cpus, memory_node):
    return {
        f"sys/bus/pci/devices/{bus_id}/class": "0x030200",
        f"sys/bus/pci/devices/{bus_id}/local_cpus": _mask(near_cpus),
        f"proc/driver/nvidia/gpus/{bus_id}/numa_status": f"Node: {memory_node}",
    }


TREES = {
    # A ring of sockets, with node ids that have gaps and need more than one word of a mask.
    "four-sockets": Tree(
        "processor\t: 0\nmodel name\t: Made-up CPU",
        [TreeNode(node, n, [[2 * n, 2 * n + 8], [2 * n + 1, 2 * n + 9]]) for n, node in enumerate((0, 2, 33, 72))],
        ["10 16 22 16", "16 10 16 22", "22 16 10 16", "16 22 16 10"],
    ),
    # No name, the firmware's own ids for the sockets, and four ratings for two kinds of core.
    "arm-hybrid": Tree(
        "\n\n".join(
            f"processor\t: {cpu}\nCPU implementer\t: 0x41\nCPU part\t: {'0xd85' if cpu % 4 < 2 else '0xd87'}"
            for cpu in range(8)
        ),
        [TreeNode(0, 36, [[0], [1], [2], [3]]), TreeNode(1, 8442, [[4], [5], [6], [7]])],
        ["10 32", "32 10"],
        {
            f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity": capacity
            for cpu, capacity in enumerate((1024, 997, 731, 718) * 2)
        },
    ),
    # Four threads a core, GPUs whose memory is a node, and a cpuset that allows one socket.
    "gpu-nodes": Tree(
        "processor\t: 0\ncpu\t\t: POWER9, altivec supported",
        [
            TreeNode(0, 0, [[0, 1, 2, 3], [4, 5, 6, 7]]),
            TreeNode(8, 8, [[88, 89, 90, 91], [92, 93, 94, 95]]),
            TreeNode(254),
            TreeNode(255),
        ],
        ["10 40 80 80", "40 10 80 80", "80 80 10 80", "80 80 80 10"],
        {
            **_gpu("0004:04:00.0", range(8), 255),
            **_gpu("0035:03:00.0", range(88, 96), 254),
            "proc/mounts": "cgroup /sys/fs/cgroup/cpuset cgroup rw,cpuset 0 0",
            "proc/self/cpuset": "/job",
            "proc/self/cgroup": "2:cpuset:/job",
            "sys/fs/cgroup/cpuset/job/cpuset.cpus": "0-7",
            "sys/fs/cgroup/cpuset/job/cpuset.mems": "0",
        },
    ),
    # A node without memory, one without CPUs, and a CPU that is offline.
    "uneven-nodes": Tree(
        "processor\t: 0\nmodel name\t: Made-up CPU",
        [TreeNode(0, 0, [[0], [1], [2]]), TreeNode(1, 0, [[4], [5]], gib=0), TreeNode(2)],
        ["10 12 20", "12 10 20", "20 20 10"],
        {"sys/devices/system/cpu/cpu3/online": 0},
    ),
}


def write_machine(key, root):
    tree = TREES[key]
    online = sorted(cpu for node in tree.nodes for core in node.cores for cpu in core)
    files = {
        "proc/cpuinfo": tree.cpuinfo,
        "sys/devices/system/cpu/online": ",".join(map(str, online)),
        "sys/devices/system/node/online": ",".join(str(node.id) for node in tree.nodes),
    }
    for node, distances in zip(tree.nodes, tree.distances, strict=True):
        node_mask = _mask(cpu for core in node.cores for cpu in core)
        folder = f"sys/devices/system/node/node{node.id}"
        files[f"{folder}/cpumap"] = node_mask
        files[f"{folder}/distance"] = distances
        files[f"{folder}/meminfo"] = f"Node {node.id} MemTotal: {node.gib * 2**20} kB"
        siblings = [other for other in tree.nodes if other.package == node.package]
        package_mask = _mask(cpu for other in siblings for core in other.cores for cpu in core)
        for core in node.cores:
            texts = {
                "topology/physical_package_id": node.package,
                "topology/core_id": core[0],
                "topology/core_siblings": package_mask,
                "topology/thread_siblings": _mask(core),
                "cache/index0/level": 3,
                "cache/index0/type": "Unified",
                "cache/index0/size": "16384K",
                "cache/index0/shared_cpu_map": node_mask,
            }
            files |= {f"sys/devices/system/cpu/cpu{cpu}/{name}": text for cpu in core for name, text in texts.items()}
    return write_tree(root, files | tree.files)
