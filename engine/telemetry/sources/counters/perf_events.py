"""System-wide hardware counters, through perf_event_open."""

import ctypes
import os
import struct
from pathlib import Path

from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.machine import sysfs
from rigtune.engine.machine.system_calls import system_call

_ATTRIBUTES = struct.Struct("IIQ16xQ16xQQ56x")  # type, size, config, read_format, config1, config2
_WITH_TIMES = 3
_ALL_PROCESSES = -1
_NO_GROUP = -1
_CLOSE_ON_EXEC = 8
_READING = struct.Struct("QQQ")  # count, nanoseconds enabled, nanoseconds running


def encode(pmu: Path, terms: str) -> dict[str, int]:
    """Lay terms such as `event=0x04,umask=0x03` into the bits that the PMU's format files name."""
    words = {"config": 0, "config1": 0, "config2": 0}
    for term in terms.split(","):
        name, _, text = term.partition("=")
        word, _, ranges = (sysfs.text(pmu / "format" / name) or "").partition(":")
        value = int(text or "1", 0)
        bits = parse_ids(ranges)
        if word not in words or value >> len(bits):
            raise ValueError(f"{pmu.name} does not take {term}")
        words[word] |= sum((value >> index & 1) << bit for index, bit in enumerate(bits))
    return words


def rate_between(before: tuple[int, ...], now: tuple[int, ...]) -> float | None:
    """Counts per second of running time, which allows for events that take turns on a counter."""
    running_ns = now[2] - before[2]
    return (now[0] - before[0]) * 1e9 / running_ns if running_ns > 0 else None


class Counter:
    def __init__(self, pmu: Path, terms: str, cpu: int) -> None:
        words = encode(pmu, terms)
        kind = sysfs.number(pmu / "type")
        fields = (kind, _ATTRIBUTES.size, words["config"], _WITH_TIMES, words["config1"], words["config2"])
        attributes = ctypes.create_string_buffer(_ATTRIBUTES.pack(*fields))
        address = ctypes.addressof(attributes)
        descriptor = system_call("perf_event_open", address, _ALL_PROCESSES, cpu, _NO_GROUP, _CLOSE_ON_EXEC)
        self._file = os.fdopen(descriptor, "rb", buffering=0)
        self._before: tuple[int, ...] = (0, 0, 0)

    def per_second(self) -> float | None:
        now = _READING.unpack(self._file.read(_READING.size))
        rate = rate_between(self._before, now)
        self._before = now
        return rate
