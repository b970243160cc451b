"""Rates from the CPU's hardware counters, by the firmware's id of each socket."""

import re
import resource
from pathlib import Path
from typing import TypedDict

from rigtune.engine.machine import sysfs
from rigtune.engine.telemetry.sources.counters.catalogue import choose_counters, cpu_identity
from rigtune.engine.telemetry.sources.counters.perf_events import Counter
from rigtune.engine.telemetry.sources.problem import NeedsRootError, SourceError


class Rate(TypedDict):
    quantity: str
    pmu: str
    package: int
    per_second: float


class Counters:
    def __init__(self, root: Path) -> None:
        self._sums: dict[tuple[str, str, int], list[tuple[Counter, float]]] = {}
        virtual = " hypervisor" in (sysfs.text(root / "proc/cpuinfo") or "")
        driver = "amd-uncore (Zen 4 needs Linux 6.7)" if "AMD" in cpu_identity(root) else "intel-uncore"
        remedy = "A virtual machine seldom has counters." if virtual else f"Try sudo modprobe {driver}."
        self._problem = SourceError("The kernel offers no memory counters.", remedy)
        # There can be several counters for each CPU.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for quantity, choices in choose_counters(root).items():
            try:
                opened = [Counter(choice.pmu, choice.terms, choice.cpu) for choice in choices]
            except PermissionError:
                self._problem = NeedsRootError("Hardware counters need root.")
                continue
            except (OSError, ValueError) as error:  # a part of a sum would mislead, so the whole quantity is left out
                self._problem = SourceError(f"The kernel refused a hardware counter ({error}).", remedy)
                continue
            for choice, counter in zip(choices, opened, strict=True):
                package = sysfs.number(root / f"sys/devices/system/cpu/cpu{choice.cpu}/topology/physical_package_id")
                key = (quantity, re.sub(r"_\d+$", "", choice.pmu.name), max(0, package or 0))
                self._sums.setdefault(key, []).append((counter, choice.per_count))

    def read(self) -> list[Rate]:
        if not self._sums:
            raise SourceError(self._problem.reason, self._problem.remedy, self._problem.action)
        rates = []
        for (quantity, pmu, package), counters in self._sums.items():
            parts = [(counter.per_second(), per_count) for counter, per_count in counters]
            counted = [rate * per_count for rate, per_count in parts if rate is not None]
            if len(counted) == len(parts):
                rates.append(Rate(quantity=quantity, pmu=pmu, package=package, per_second=sum(counted)))
        return rates
