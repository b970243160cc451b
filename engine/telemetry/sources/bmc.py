"""DIMM temperatures from the board's management controller, through ipmitool."""

import os
import re
from pathlib import Path
from typing import TypedDict

from rigtune.engine.machine.slot_names import sockets_named
from rigtune.engine.telemetry.sources.dimm_names import is_module, numbered_apart
from rigtune.engine.telemetry.sources.problem import UNLOCK, SourceError
from rigtune.engine.telemetry.sources.programs import output_of

REST_SECONDS = 4  # a scan takes the BMC seconds, and it refreshes no faster
_DEVICES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")
_MEMORY_ENTITIES = ("8", "32")
_NUMBER = r"\d{1,3}(?:\.\d+)?"
_SENSOR_COLUMNS, _ELIST_COLUMNS = 10, 5


class Row(TypedDict):
    label: str
    celsius: float | None
    socket: int | None
    limit_celsius: float | None


def parse_dimms(listing: str) -> list[Row]:
    """Read the output of `sensor`, `sdr` or `sdr elist`. A slot with no reading is left out."""
    rows = [[cell.strip() for cell in line.split("|")] for line in listing.splitlines() if line.count("|") >= 2]
    names = [row[0] for row in rows]
    dimms = []
    for row, label, socket in zip(rows, numbered_apart(names), sockets_named(names), strict=True):
        name, reading, limits = row[0], row[1], []
        if len(row) == _SENSOR_COLUMNS:
            reading, limits = f"{row[1]} {row[2]}", [float(cell) for cell in row[7:] if re.fullmatch(_NUMBER, cell)]
        elif len(row) == _ELIST_COLUMNS:
            reading = row[4]
            name += " DIMM" if row[3].partition(".")[0] in _MEMORY_ENTITIES else ""
        degrees = re.fullmatch(f"({_NUMBER}) degrees C", reading)
        if degrees and float(degrees[1]) > 0 and is_module(name):
            limit_celsius = min(filter(None, limits), default=None)
            dimms.append(Row(label=label, celsius=float(degrees[1]), socket=socket, limit_celsius=limit_celsius))
    return dimms


class Bmc:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[str, Row] = {}
        self._definitions = os.fdopen(os.memfd_create("sensor definitions"))

    def read(self) -> list[Row]:
        devices = [device for name in _DEVICES if (device := self._root / name).exists()]
        if not devices:
            remedy = "If the board has one, run sudo modprobe -a ipmi_si ipmi_devintf."
            raise SourceError("No BMC is found.", remedy)
        if not os.access(devices[0], os.R_OK | os.W_OK):
            raise SourceError("The BMC needs root.", UNLOCK)
        # Fetching the definitions is most of a scan, so they are kept: in memory, which leaves nothing behind.
        kept = f"/proc/{os.getpid()}/fd/{self._definitions.fileno()}"
        if not self._known:
            output_of("ipmitool", "-I", "open", "sdr", "dump", kept)
        query = ("sdr", "type", "Temperature") if self._known else ("sensor",)  # only the slow one gives limits
        found = {row["label"]: row for row in parse_dimms(output_of("ipmitool", "-I", "open", "-S", kept, *query))}
        for label, row in found.items():
            self._known.setdefault(label, row)
        if not self._known:
            raise SourceError("The BMC reports no DIMM temperature.", "See what it has with sudo ipmitool sensor.")
        return [
            {**row, "celsius": found[label]["celsius"] if label in found else None}
            for label, row in self._known.items()
        ]
