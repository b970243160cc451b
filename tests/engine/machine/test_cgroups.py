import pytest

from rigtune.engine.machine import cgroups
from rigtune.engine.machine.memory.free_memory import read_free_memory
from support.machines import write_tree

SLURM_V2 = {
    "proc/self/cgroup": "0::/slurm/job_7",
    "proc/self/mountinfo": "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
    "sys/fs/cgroup/slurm/job_7/cpuset.cpus.effective": "4-7",
    "sys/fs/cgroup/slurm/job_7/cpu.max": "max 100000",
    "sys/fs/cgroup/slurm/job_7/memory.max": "max",
    "sys/fs/cgroup/slurm/cpu.max": "250000 100000",
    "sys/fs/cgroup/slurm/memory.max": 1000,
    "sys/fs/cgroup/slurm/memory.current": 900,
    "sys/fs/cgroup/slurm/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
}
DOCKER_V1 = {
    "proc/self/cgroup": "4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab\n2:cpuset:/docker/ab",
    "proc/self/mountinfo": "\n".join(
        f"30 24 0:26 /docker/ab /sys/fs/cgroup/{name} ro - cgroup cgroup rw,{name}"
        for name in ("cpu,cpuacct", "memory", "cpuset")
    ),
    "sys/fs/cgroup/cpuset/cpuset.effective_cpus": "4-7",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 250000,
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 1000,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 900,
    "sys/fs/cgroup/memory/memory.stat": "active_file 1\ntotal_active_file 100\ntotal_inactive_file 200",
}


@pytest.mark.parametrize("files", [SLURM_V2, DOCKER_V1], ids=["v2", "v1"])
def test_limits(files, tmp_path):
    root = write_tree(tmp_path, files | {"proc/meminfo": "MemAvailable: 64 kB"})
    assert cgroups.cpuset(root, "cpus") == (4, 5, 6, 7)
    assert cgroups.cpu_quota(root) == 2.5
    assert read_free_memory(root).total_bytes == 400


def test_version_1_spells_no_limit_as_numbers(tmp_path):
    unlimited = {
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 9223372036854771712,
    }
    root = write_tree(tmp_path, DOCKER_V1 | unlimited)
    assert (cgroups.cpu_quota(root), cgroups.memory_headroom_bytes(root)) == (None, None)


def test_cached_files_on_a_node_count_as_free(tmp_path):
    lines = "Node 3 MemFree: 1 kB\nNode 3 Active(file): 2 kB\nNode 3 Inactive(file): 4 kB\nNode 3 Active(anon): 64 kB"
    root = write_tree(tmp_path, {"sys/devices/system/node/node3/meminfo": lines})
    assert read_free_memory(root).node_bytes == {3: 7 * 1024}
