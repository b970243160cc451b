"""Checks of the kernel's settings."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.machine import sysfs
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.doctor.survey import Survey
from rigtune.engine.telemetry.doctor.verdicts import Finding, Passed, Severity, Unchecked, Verdict

_NOTABLE_SWAP_BYTES = 256 * 2**20
# Under these drivers, "powersave" still speeds up under load, as far as the energy preference lets it.
_SELF_SCALING_DRIVERS = ("intel_pstate", "amd-pstate-epp", "amd_pstate_epp")
_NUMA_SYSCTLS = {
    "kernel.numa_balancing": ("numa-balancing", "the kernel keeps unmapping and moving pages that no policy binds"),
    "vm.zone_reclaim_mode": ("zone-reclaim", "a full node evicts cached models instead of borrowing memory"),
}


class _ClockPolicy(NamedTuple):
    governor: str | None
    driver: str | None
    preference: str | None


def check(survey: Survey) -> Iterator[Verdict]:
    yield from _denied(survey.topology)
    if len(survey.topology.nodes) > 1:
        for name, (check_id, harm) in _NUMA_SYSCTLS.items():
            value = sysfs.number(survey.root / "proc/sys" / name.replace(".", "/"))
            if value is None:
                yield Unchecked(check_id, f"{name} cannot be read.")
            elif value:
                remedy = f"sudo sysctl {name}=0, and a line {name}=0 in /etc/sysctl.d/90-llm.conf to keep it."
                yield Finding(check_id, "medium", f"{name} is {value}: {harm}.", remedy)
            else:
                yield Passed(check_id, f"{name} is 0.")
    yield from (_quota(survey), _governor(survey), _swap(survey), _huge_pages(survey))


def _denied(topology: Topology) -> Iterator[Verdict]:
    if topology.denied_cpus:
        allowed = set(topology.allowed_cpus)
        lost_cores = sum(allowed.isdisjoint(core.cpus) for core in topology.cores)
        if lost_cores:
            loss = f"That leaves {lost_cores} of {counted(len(topology.cores), 'core')} unused."
        else:
            loss = "Every core still has an allowed CPU, so little is lost."
        yield Finding(
            "denied-cpus",
            "high" if 2 * lost_cores >= len(topology.cores) else "medium" if lost_cores else "low",
            f"{len(topology.denied_cpus)} of the {topology.cpu_count} CPUs ({format_ids(topology.denied_cpus)}) are "
            f"denied to Rigtune, and to what it starts. {loss}",
            "Unless that is meant, start it without taskset or numactl, or widen its cpuset (SLURM: --cpus-per-task or "
            "--exclusive; Docker: --cpuset-cpus; systemd: AllowedCPUs).",
        )
    if topology.denied_memory_nodes:
        yield Finding(
            "denied-memory",
            "medium",
            f"The memory of node {format_ids(topology.denied_memory_nodes)} is denied to Rigtune, and to what it "
            f"starts. Weights can lie only on node {format_ids(topology.allowed_memory_nodes)}.",
            "Unless that is meant, widen its cpuset (SLURM: --exclusive; Docker: --cpuset-mems; systemd: "
            "AllowedMemoryNodes).",
        )


def _huge_pages(survey: Survey) -> Verdict:
    path = "sys/kernel/mm/transparent_hugepage/enabled"
    if (modes := sysfs.text(survey.root / path)) is None:
        return Unchecked("huge-pages", f"/{path} cannot be read.")
    if "[never]" not in modes:
        return Passed("huge-pages", "Programs can have transparent huge pages.")
    return Finding(
        "huge-pages",
        "low",
        "Transparent huge pages are off, so they cannot be tried. They help some machines and slow others.",
        f"echo madvise | sudo tee /{path}, then tune again.",
    )


def _governor(survey: Survey) -> Verdict:
    names = ("scaling_governor", "scaling_driver", "energy_performance_preference")
    folders = survey.root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq")
    every = [_ClockPolicy(*(sysfs.text(folder / name) for name in names)) for folder in folders]
    policies = Counter(policy for policy in every if policy.governor)
    if not policies:
        return Unchecked("cpu-governor", "No cpufreq governor is shown.")
    remedy = "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
    for policy, count in policies.items():
        if policy.governor == "powersave" and policy.driver not in _SELF_SCALING_DRIVERS:
            evidence = f"The governor of {counted(count, 'CPU')} is powersave, which holds them at their lowest clock."
            return Finding("cpu-governor", "high", evidence, remedy)
    for policy, count in policies.items():
        if "performance" not in (policy.governor, policy.preference):
            preference = f", preferring {policy.preference}" if policy.preference else ""
            evidence = f"The governor of {counted(count, 'CPU')} is {policy.governor}{preference}"
            thrifty = "power" in (policy.preference or "")
            severity: Severity = "medium" if thrifty else "low"
            return Finding("cpu-governor", severity, f"{evidence}: clocks may lag the load.", remedy)
    return Passed("cpu-governor", "Every CPU is set for performance.")


def _swap(survey: Survey) -> Verdict:
    counts = sysfs.byte_counts(survey.root / "proc/meminfo")
    if not {"SwapTotal", "SwapFree"} <= counts.keys():
        return Unchecked("swap", "/proc/meminfo does not show it.")
    used_bytes = counts["SwapTotal"] - counts["SwapFree"]
    if used_bytes < _NOTABLE_SWAP_BYTES:
        return Passed("swap", f"{format_bytes(used_bytes)} of swap is in use." if used_bytes else "No swap is in use.")
    return Finding(
        "swap",
        "medium",
        f"{format_bytes(used_bytes)} of swap is in use. Any weights in it are read at the speed of the disk.",
        "sudo sysctl vm.swappiness=1. Once that much memory is free: sudo swapoff -a && sudo swapon -a",
    )


def _quota(survey: Survey) -> Verdict:
    quota = survey.topology.cpu_quota
    allowed = len(survey.topology.allowed_cpus)
    if not quota or quota >= allowed:
        return Passed("cpu-quota", "No cgroup quota is seen to limit the allowed CPUs.")
    return Finding(
        "cpu-quota",
        "high",
        f"A cgroup allows the time of {quota:g} CPUs, while {allowed} are visible. More threads than that stall.",
        f"Use at most {counted(max(1, int(quota)), 'thread')}, or lift the quota (Docker: --cpus; systemd: CPUQuota).",
    )
