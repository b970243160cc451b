"""Checks of the kernel's settings."""

from collections import Counter
from collections.abc import Iterator

from rigtune.engine.machine import sysfs
from rigtune.engine.telemetry.doctor.survey import Survey
from rigtune.engine.telemetry.doctor.verdicts import Finding, Passed, Unchecked, Verdict
from rigtune.engine.units import counted, format_bytes

_NOTABLE_SWAP_BYTES = 256 * 2**20
# Under these drivers, "powersave" still speeds up under load, as far as the energy preference lets it.
_SELF_SCALING_DRIVERS = ("intel_pstate", "amd-pstate-epp", "amd_pstate_epp")
_NUMA_SYSCTLS = {
    "kernel.numa_balancing": ("numa-balancing", "the kernel keeps unmapping and moving pages that no policy binds"),
    "vm.zone_reclaim_mode": ("zone-reclaim", "a full node evicts cached models instead of borrowing memory"),
}


def check(survey: Survey) -> Iterator[Verdict]:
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
    policies = Counter(tuple(sysfs.text(folder / name) for name in names) for folder in folders)
    policies = Counter({policy: count for policy, count in policies.items() if policy[0]})
    if not policies:
        return Unchecked("cpu-governor", "No cpufreq governor is shown.")
    remedy = "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
    pinned_low = [policy for policy in policies if policy[0] == "powersave" and policy[1] not in _SELF_SCALING_DRIVERS]
    for policy in pinned_low or [p for p in policies if "performance" not in (p[0], p[2])]:
        governor = f"The governor of {counted(policies[policy], 'CPU')} is {policy[0]}"
        if pinned_low:
            return Finding("cpu-governor", "high", f"{governor}, which holds them at their lowest clock.", remedy)
        thrifty = "power" in (policy[2] or "")
        evidence = f"{governor}" + (f", preferring {policy[2]}" if policy[2] else "") + ": clocks may lag the load."
        return Finding("cpu-governor", "medium" if thrifty else "low", evidence, remedy)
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
    quota, allowed = survey.topology.cpu_quota, len(survey.topology.allowed_cpus)
    if not quota or quota >= allowed:
        return Passed("cpu-quota", "No cgroup quota is seen to limit the allowed CPUs.")
    return Finding(
        "cpu-quota",
        "high",
        f"A cgroup allows the time of {quota:g} CPUs, while {allowed} are visible. More threads than that stall.",
        f"Use at most {counted(max(1, int(quota)), 'thread')}, or lift the quota (Docker: --cpus; systemd: CPUQuota).",
    )
