"""Which hardware events count memory traffic, socket links, the last-level cache and throttling, by CPU."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rigtune.engine.machine import sysfs

Quantity = Literal["memory_bytes", "link_bytes", "cache_accesses", "cache_misses", "throttled_cycles"]
PMUS = "sys/bus/event_source/devices"


@dataclass(frozen=True)
class EventSet:
    """Events that add up to a quantity, over every instance of a PMU."""

    quantity: Quantity
    pmu: str  # without an instance's _N
    events: tuple[str, ...]  # names that the kernel publishes, or raw terms
    per_count: float = 1.0
    cpus: str = ".*"  # matches vendor-family-model, as in perf's mapfile.csv


_HASWELL_TO_CASCADE_LAKE = "GenuineIntel-6-(3F|4F|55)"
_ICE_LAKE = "GenuineIntel-6-6[AC]"
_SAPPHIRE_AND_EMERALD_RAPIDS = "GenuineIntel-6-[8C]F"
# Granite Rapids, Sierra Forest, Grand Ridge and Clearwater Forest count each half of a channel apart.
# Older kernels name the events of only the first half.
_SUBCHANNELS = "GenuineIntel-6-(A[DEF]|B6|DD)"
_ZEN_1_TO_3 = "AuthenticAMD-(23-.*|25-[245]?.)"  # family 25 holds Zen 4 too, whose fabric events differ
_ZEN_4 = "AuthenticAMD-25-[^245]."
_ZEN_4_AND_5 = f"{_ZEN_4}|AuthenticAMD-26-.*"


def _raw(events: range | tuple[int, ...], *umasks: int) -> tuple[str, ...]:
    return tuple(f"event={event:#x},umask={umask:#x}" for event in events for umask in umasks)


# For each quantity, the first PMU listed that the machine offers is used, so that nothing is counted twice.
CATALOGUE = (
    EventSet("memory_bytes", "uncore_imc", _raw((0x05, 0x06), 0xCF, 0xF0), 64, _SUBCHANNELS),
    EventSet("memory_bytes", "uncore_imc", ("cas_count_read", "cas_count_write"), 64, f"(?!{_SUBCHANNELS}).*"),
    EventSet("memory_bytes", "uncore_imc", ("data_reads", "data_writes"), 64),
    EventSet("memory_bytes", "uncore_imc_free_running", ("data_read", "data_write"), 64),
    EventSet("memory_bytes", "amd_umc", ("event=0xa,rdwrmask=0x1", "event=0xa,rdwrmask=0x2"), 64),
    EventSet("memory_bytes", "amd_df", _raw(range(0x07, 0x200, 0x40), 0x38), 64, _ZEN_1_TO_3),
    EventSet("memory_bytes", "nvidia_scf_pmu", ("cmem_rd_data",), 32),
    EventSet("memory_bytes", "nvidia_scf_pmu", ("cmem_wr_total_bytes",)),
    EventSet("link_bytes", "uncore_qpi", _raw((0x00,), 0x02), 8),
    EventSet("link_bytes", "uncore_upi", _raw((0x02,), 0x0F), 64 / 9),
    EventSet("link_bytes", "amd_df", _raw(range(0x7C7, 0x8C7, 0x40), 0x02), 32, _ZEN_1_TO_3),
    EventSet("link_bytes", "amd_df", _raw(range(0xB5F, 0xD5F, 0x40), 0xF3E), 64, _ZEN_4),
    EventSet("link_bytes", "nvidia_scf_pmu", ("remote_socket_rd_data",), 32),
    EventSet("link_bytes", "nvidia_scf_pmu", ("remote_socket_wr_total_bytes",)),
    # On Zen, the core's own cache events count L2.
    EventSet("cache_accesses", "cpu", _raw((0x2E,), 0x4F), cpus="GenuineIntel.*"),
    EventSet("cache_accesses", "cpu_core", _raw((0x2E,), 0x4F)),
    EventSet("cache_accesses", "amd_l3", _raw((0x04,), 0xFF), cpus=f"{_ZEN_1_TO_3}|{_ZEN_4_AND_5}"),
    EventSet("cache_accesses", "nvidia_scf_pmu", ("scf_cache",)),
    EventSet("cache_misses", "cpu", _raw((0x2E,), 0x41), cpus="GenuineIntel.*"),
    EventSet("cache_misses", "cpu_core", _raw((0x2E,), 0x41)),
    EventSet("cache_misses", "amd_l3", _raw((0x06,), 0x01), cpus=_ZEN_1_TO_3),
    EventSet("cache_misses", "amd_l3", _raw((0x04,), 0x01), cpus=_ZEN_4_AND_5),
    EventSet("cache_misses", "nvidia_scf_pmu", ("scf_cache_refill",)),
    # Traffic takes two of a controller's four counters. These take the others: first rank or slot, and critical.
    EventSet("throttled_cycles", "uncore_imc", (*_raw((0x41,), 0x01), "event=0x86"), cpus=_HASWELL_TO_CASCADE_LAKE),
    EventSet("throttled_cycles", "uncore_imc", _raw((0x46, 0x86), 0x01), cpus=_ICE_LAKE),
    EventSet("throttled_cycles", "uncore_imc", _raw((0x86,), 0x01, 0x02), cpus=_SAPPHIRE_AND_EMERALD_RAPIDS),
)


@dataclass(frozen=True)
class Choice:
    """One counter to open."""

    pmu: Path
    terms: str
    cpu: int
    per_count: float


def cpu_identity(root: Path) -> str:
    cpuinfo = sysfs.text(root / "proc/cpuinfo") or ""
    found = re.search(r"vendor_id\s*: (\w+)\ncpu family\s*: (\d+)\nmodel\s*: (\d+)", cpuinfo)
    return f"{found[1]}-{found[2]}-{int(found[3]):X}" if found else ""


def choose_counters(root: Path) -> dict[Quantity, list[Choice]]:
    identity = cpu_identity(root)
    online = sysfs.id_list(root / "sys/devices/system/cpu/online") or ()
    pmus = sorted(root.glob(f"{PMUS}/*"))
    chosen: dict[Quantity, list[Choice]] = {}
    used: dict[Quantity, str] = {}  # the kind of PMU that counts it
    for entry in CATALOGUE:
        if not re.fullmatch(entry.cpus, identity) or used.get(entry.quantity, entry.pmu) != entry.pmu:
            continue
        for pmu in (pmu for pmu in pmus if re.fullmatch(rf"{entry.pmu}(_\d+)?", pmu.name)):
            # An uncore PMU names one CPU per die. Opening it on any other would count that die again.
            cpus = sysfs.id_list(pmu / "cpumask") or sysfs.id_list(pmu / "cpus") or online
            for event in entry.events:
                terms = event if "=" in event else sysfs.text(pmu / "events" / event)
                if terms:
                    used[entry.quantity] = entry.pmu
                    chosen.setdefault(entry.quantity, []).extend(Choice(pmu, terms, n, entry.per_count) for n in cpus)
    return chosen
