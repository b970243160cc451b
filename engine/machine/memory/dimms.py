"""The memory slots, filled and empty, from whichever copy of the firmware's table can be read."""

import re
import struct
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine import sysfs
from rigtune.engine.machine.memory.slot_names import SlotName, places_of

UDEV_FILE = "run/udev/data/+dmi:id"
Record = dict[str, str]  # a slot's fields, under udev's names
FIELDS = ("LOCATOR", "BANK_LOCATOR", "SIZE", "TYPE", "SPEED_MTS", "CONFIGURED_SPEED_MTS")
_SMBIOS_TYPES = {0x09: "Flash", 0x13: "DDR2", 0x18: "DDR3", 0x1A: "DDR4", 0x1E: "LPDDR4", 0x22: "DDR5", 0x23: "LPDDR5"}


class Dimm(msgspec.Struct, frozen=True):
    """A slot. An empty one has size 0."""

    label: str
    size_bytes: int
    type: str | None
    socket: int | None = None  # counted from 0
    channel: str | None = None
    rated_mts: int | None = None
    configured_mts: int | None = None

    def describe(self) -> str:
        if not self.size_bytes:
            return f"{self.label}: empty"
        speed = f"at {self.configured_mts} MT/s" if self.configured_mts else ""
        rating = f"(rated {self.rated_mts} MT/s)" if self.rated_mts not in (None, self.configured_mts) else ""
        return " ".join(filter(None, (f"{self.label}:", format_bytes(self.size_bytes), self.type, speed, rating)))


def read_records(root: Path) -> list[Record]:
    return udev_records(sysfs.text(root / UDEV_FILE) or "") or _smbios_records(root) or _edac_records(root)


def udev_records(properties: str) -> list[Record]:
    slots: dict[int, Record] = defaultdict(dict)
    for number, key, value in re.findall(r"MEMORY_DEVICE_(\d+)_(\w+)=(.*)", properties):
        slot = slots[int(number)]
        if key in FIELDS:
            slot[key] = value.strip()
    return [slots[number] for number in sorted(slots)]


def udev_text(records: list[Record]) -> str:
    return "\n".join(f"E:MEMORY_DEVICE_{n}_{k}={v}" for n, record in enumerate(records) for k, v in record.items())


def dmidecode_records(listing: str) -> list[Record]:
    records = []
    for block in re.split(r"^Memory Device\s*$", listing, flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r"^\s+([^:\n]+): (.*?)\s*$", block, re.MULTILINE))
        size = re.fullmatch(r"(\d+) ([kKMGT])i?B", fields.get("Size", ""))
        configured = fields.get("Configured Memory Speed") or fields.get("Configured Clock Speed", "")
        records.append(
            {
                "LOCATOR": fields.get("Locator", ""),
                "BANK_LOCATOR": fields.get("Bank Locator", ""),
                "SIZE": str(int(size[1]) * 1024 ** " KMGT".index(size[2].upper())) if size else "",
                "TYPE": fields.get("Type", ""),
                "SPEED_MTS": fields.get("Speed", "").partition(" ")[0],
                "CONFIGURED_SPEED_MTS": configured.partition(" ")[0],
            }
        )
    return records


def _smbios_records(root: Path) -> list[Record]:
    """Only root may read these on a live machine."""
    records = []
    for entry in sysfs.numbered(root / "sys/firmware/dmi/entries", "17-").values():
        with suppress(OSError, IndexError):
            raw = (entry / "raw").read_bytes()
            strings = ["", *raw[raw[1] :].decode(errors="replace").split("\0")]
            fields = struct.unpack_from("<12xH2xBBB2xH5xIH", raw[: raw[1]].ljust(34, b"\0"))
            size, locator, bank, kind, rated, extended_mib, configured = fields
            size_bytes = _smbios_bytes(size, extended_mib)
            values = (strings[locator], strings[bank], size_bytes, _SMBIOS_TYPES.get(kind, ""), rated, configured)
            records.append({key: str(value).strip() for key, value in zip(FIELDS, values, strict=True)})
    return records


def _smbios_bytes(size: int, extended_mib: int) -> int:
    if size == 0x7FFF:  # too large for its field
        return extended_mib * 2**20
    if size & 0x8000:  # the unit is KiB
        return (size & 0x7FFF) * 2**10
    return size * 2**20


def _edac_records(root: Path) -> list[Record]:
    """The error-correction driver lists filled slots of Xeons, without their speeds."""
    records = []
    for folder in sorted(root.glob("sys/devices/system/edac/mc/mc*/dimm[0-9]*")):
        place = re.fullmatch(
            r"CPU_SrcID#(\d+)_\w+#(\d+)_Chan#(\d+)_DIMM#(\d+)", sysfs.text(folder / "dimm_label") or ""
        )
        if place and (size_mib := sysfs.number(folder / "size")):
            locator = "CPU{} Controller{} Channel{} slot {}".format(*place.groups())
            records.append({"LOCATOR": locator, "SIZE": str(size_mib * 2**20)})
    return records


def slots_of(records: list[Record], socket_count: int, cpu_channels: int | None = None) -> list[Dimm]:
    records = [record for record in records if record.get("TYPE") != "Flash"]
    names = [SlotName(record.get("LOCATOR", ""), record.get("BANK_LOCATOR", "")) for record in records]
    places = places_of(names, socket_count, cpu_channels)
    repeats = Counter(name.locator for name in names)
    slots = []
    for index, (record, name, place) in enumerate(zip(records, names, places, strict=True)):
        label = name.locator or f"slot {index}"
        if repeats[name.locator] > 1 and name.bank != name.locator:
            label = f"{name.bank} {name.locator}"
        slots.append(
            Dimm(
                label=label,
                size_bytes=_number(record, "SIZE") or 0,
                type=record.get("TYPE") if "DDR" in record.get("TYPE", "") else None,
                socket=place.socket,
                channel=place.channel,
                rated_mts=_number(record, "SPEED_MTS"),
                configured_mts=_number(record, "CONFIGURED_SPEED_MTS"),
            )
        )
    return slots


def _number(record: Record, key: str) -> int | None:
    """The firmware writes 0 or a word for what it does not know."""
    text = record.get(key, "")
    return int(text) or None if text.isdecimal() else None
