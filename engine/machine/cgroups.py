"""The limits that cgroups v1 and v2 put on this process, as under SLURM, Docker or systemd."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from rigtune.engine.machine import sysfs

_UNLIMITED_BYTES = 2**62  # v1 writes a number near 2**63 for no limit


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of its ancestors, whose limits apply too."""
    memberships = {"": sysfs.text(root / "proc/self/cpuset")}
    for line in (sysfs.text(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, group_name = line.split(":", 2)
        memberships |= dict.fromkeys(controllers.split(","), group_name)
    for mount_root, mount_point, kind, options in _mounts(root):
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            group = PurePosixPath(memberships.get("" if kind == "cgroup2" else controller) or "/")
            # A container sees its own group mounted as the top.
            inside = group.relative_to(mount_root) if group.is_relative_to(mount_root) else PurePosixPath()
            yield from (root / mount_point.lstrip("/") / part for part in (inside, *inside.parents))


def _mounts(root: Path) -> list[tuple[str, str, str, str]]:
    if detailed := sysfs.text(root / "proc/self/mountinfo"):
        rows = [line.split(" ") for line in detailed.splitlines()]
        return [(row[3], row[4], row[-3], row[-1]) for row in rows]
    rows = [line.split(" ") for line in (sysfs.text(root / "proc/mounts") or "").splitlines()]
    return [("/", row[1], row[2], row[3]) for row in rows if len(row) > 3]


def cpuset(root: Path, resource: str) -> tuple[int, ...] | None:
    """Return the allowed `cpus` or `mems`."""
    for group in _groups(root, "cpuset"):
        for name in (f"cpuset.{resource}.effective", f"cpuset.effective_{resource}", f"cpuset.{resource}"):
            if ids := sysfs.id_list(group / name):
                return ids
    return None


def cpu_quota(root: Path) -> float | None:
    """Return how many CPUs' worth of time the process may use."""
    quotas = []
    for group in _groups(root, "cpu"):
        version_1 = f"{sysfs.text(group / 'cpu.cfs_quota_us')} {sysfs.text(group / 'cpu.cfs_period_us')}"
        quota, _, period = (sysfs.text(group / "cpu.max") or version_1).partition(" ")
        if quota.isdecimal():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def memory_headroom_bytes(root: Path) -> int | None:
    """Return what can still be allocated under the tightest limit. Cached files count as free."""
    headrooms = []
    for group in _groups(root, "memory"):
        used_bytes = sysfs.number(group / "memory.current") or sysfs.number(group / "memory.usage_in_bytes") or 0
        stat = sysfs.byte_counts(group / "memory.stat")
        cache_bytes = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
        headrooms += [max(0, limit_bytes - used_bytes + cache_bytes) for limit_bytes in _memory_limits(group)]
    return min(headrooms, default=None)


def memory_limit_bytes(root: Path) -> int | None:
    return min((limit for group in _groups(root, "memory") for limit in _memory_limits(group)), default=None)


def _memory_limits(group: Path) -> list[int]:
    limits = (sysfs.number(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes"))
    return [limit for limit in limits if limit is not None and limit < _UNLIMITED_BYTES]
