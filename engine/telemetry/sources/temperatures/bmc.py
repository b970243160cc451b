"""DIMM temperatures from the board's management controller, through ipmitool."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, TypedDict

from rigtune.engine.machine.memory.slot_names import sockets_named
from rigtune.engine.telemetry.sources.problem import NeedsRootError, SourceError
from rigtune.engine.telemetry.sources.root.programs import output_of
from rigtune.engine.telemetry.sources.temperatures.dimm_names import is_module, numbered_apart

REST_SECONDS = 4  # a scan takes the BMC seconds, and it refreshes no faster
_DEVICES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")
_MEMORY_ENTITIES = ("8", "32")  # IPMI's memory module and memory device
_NUMBER = r"\d{1,3}(?:\.\d+)?"
_SENSOR_COLUMNS = 10
_ELIST_COLUMNS = 5


class Row(TypedDict):
    label: str
    celsius: float | None
    socket: int | None
    limit_celsius: float | None


class _Sensor(NamedTuple):
    name: str
    celsius: float | None
    on_memory: bool  # by its entity
    limit_celsius: float | None


def parse_dimms(listing: str, limits_listing: str = "") -> list[Row]:
    """Read the output of `sensor`, `sdr` or `sdr elist`. A slot with no reading is left out.

    Only `sdr elist` gives entities, and only `sensor` gives limits, so those may come from a second listing.
    """
    sensors = _sensors(listing)
    limits = defaultdict(list)  # names repeat, in the same order in both listings
    for sensor in _sensors(limits_listing):
        if sensor.celsius is not None:
            limits[sensor.name].append(sensor.limit_celsius)
    names = [sensor.name for sensor in sensors]
    dimms = []
    for sensor, label, socket in zip(sensors, numbered_apart(names), sockets_named(names), strict=True):
        if sensor.celsius is None:
            continue
        limit_celsius = limits[sensor.name].pop(0) if limits[sensor.name] else sensor.limit_celsius
        if sensor.celsius > 0 and is_module(sensor.name, sensor.on_memory):
            dimms.append(Row(label=label, celsius=sensor.celsius, socket=socket, limit_celsius=limit_celsius))
    return dimms


def _sensors(listing: str) -> list[_Sensor]:
    rows = [[cell.strip() for cell in line.split("|")] for line in listing.splitlines() if line.count("|") >= 2]
    return list(map(_sensor, rows))


def _sensor(row: list[str]) -> _Sensor:
    if len(row) == _SENSOR_COLUMNS:
        upper_limits = [float(cell) for cell in row[7:] if re.fullmatch(_NUMBER, cell)]
        return _Sensor(row[0], _celsius(f"{row[1]} {row[2]}"), False, min(filter(None, upper_limits), default=None))
    if len(row) == _ELIST_COLUMNS:
        return _Sensor(row[0], _celsius(row[4]), row[3].partition(".")[0] in _MEMORY_ENTITIES, None)
    return _Sensor(row[0], _celsius(row[1]), False, None)


def _celsius(reading: str) -> float | None:
    degrees = re.fullmatch(f"({_NUMBER}) degrees C", reading)
    return float(degrees[1]) if degrees else None


class Bmc:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[str, Row] = {}
        self._definitions = os.fdopen(os.memfd_create("sensor definitions"))

    def read(self) -> list[Row]:
        devices = [device for name in _DEVICES if (device := self._root / name).exists()]
        if not devices:
            remedy = "If the board has a BMC, run sudo modprobe -a ipmi_si ipmi_devintf."
            raise SourceError("No BMC is found.", remedy)
        if not os.access(devices[0], os.R_OK | os.W_OK):
            raise NeedsRootError("The BMC needs root.")
        # Fetching the definitions is most of a scan, so they are kept: in memory, which leaves nothing behind.
        kept = f"/proc/{os.getpid()}/fd/{self._definitions.fileno()}"
        limits_listing = ""
        if not self._known:
            output_of("ipmitool", "-I", "open", "sdr", "dump", kept)
            limits_listing = output_of("ipmitool", "-I", "open", "-S", kept, "sensor")  # slow, so asked for once
        listing = output_of("ipmitool", "-I", "open", "-S", kept, "sdr", "type", "Temperature")
        found = {row["label"]: row for row in parse_dimms(listing, limits_listing)}
        for label, row in found.items():
            self._known.setdefault(label, row)
        if not self._known:
            raise SourceError("The BMC reports no DIMM temperature.", "See what it has with sudo ipmitool sensor.")
        return [
            {**row, "celsius": found[label]["celsius"] if label in found else None}
            for label, row in self._known.items()
        ]
