"""DIMM temperatures from the kernel's sensor drivers."""

import time
from pathlib import Path

from rigtune.engine.machine import sysfs
from rigtune.engine.machine.memory.slot_names import sockets_named
from rigtune.engine.telemetry.readings import DimmReading
from rigtune.engine.telemetry.sources.problem import SourceError
from rigtune.engine.telemetry.sources.temperatures.dimm_names import is_module, numbered_apart

_ON_THE_MODULE = ("jc42", "spd5118")
_LABELLED = ("dell_smm", "hp_wmi_sensors", "peci_dimmtemp")
_RESCAN_SECONDS = 10
_REMEDY = (
    "Try sudo modprobe with jc42 (DDR4) or spd5118 (DDR5), and i2c-i801 or i2c-piix4; "
    "dell-smm-hwmon on a Dell, or hp-wmi-sensors on an HP. Some modules have no sensor."
)


class Hwmon:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._scan()

    def read(self) -> list[DimmReading]:
        if time.monotonic() - self._scanned_at > _RESCAN_SECONDS:
            self._scan()
        if not self._sensors:
            raise SourceError("The kernel lists no DIMM sensor.", _REMEDY)
        return [
            DimmReading(label, None if sysfs.number(fault) else _celsius(value), socket, limit_celsius, source)
            for value, fault, label, socket, limit_celsius, source in self._sensors
        ]

    def _scan(self) -> None:
        found = []
        for device in sysfs.numbered(self._root / "sys/class/hwmon", "hwmon").values():
            driver, _, cpu = (sysfs.text(device / "name") or "").partition(".")
            for value in sorted(device.glob("temp*_input"), key=lambda path: (len(path.name), path.name)):
                label = sysfs.text(_beside(value, "label")) or ""
                if driver in _ON_THE_MODULE:
                    found.append((value, driver, f"{driver} {(device / 'device').resolve().name}"))
                elif driver in _LABELLED and is_module(label):
                    found.append((value, driver, f"{cpu.upper()} {label}".strip()))
        labels = numbered_apart(label for _, _, label in found)
        self._scanned_at = time.monotonic()
        self._sensors = [
            (value, _beside(value, "fault"), label, socket, _celsius(_beside(value, "crit")), f"measured: {driver}")
            for (value, driver, _), label, socket in zip(found, labels, sockets_named(labels), strict=True)
        ]


def _beside(value: Path, attribute: str) -> Path:
    return value.with_name(value.name.replace("input", attribute))


def _celsius(path: Path) -> float | None:
    """Drivers give 0 for a limit that is unset and for a slot that is empty."""
    millidegrees = sysfs.number(path)
    return millidegrees / 1000 if millidegrees else None
