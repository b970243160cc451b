"""The memory slots, filled and empty, from whichever copy of the firmware's table can be read."""

import re
import struct
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from rigtune.engine.machine import sysfs
from rigtune.engine.machine.slot_names import channel_named, sockets_named
from rigtune.engine.units import format_bytes

UDEV_FILE = "run/udev/data/+dmi:id"
Record = dict[str, str]  # a slot's fields, under udev's names
FIELDS = ("LOCATOR", "BANK_LOCATOR", "SIZE", "TYPE", "SPEED_MTS", "CONFIGURED_SPEED_MTS")
_SMBIOS_TYPES = {0x09: "Flash", 0x13: "DDR2", 0x18: "DDR3", 0x1A: "DDR4", 0x1E: "LPDDR4", 0x22: "DDR5", 0x23: "LPDDR5"}
_MOST_SLOTS_PER_CHANNEL = 3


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
        slots[int(number)] |= {key: value.strip()} if key in FIELDS else {}
    return [slots[number] for number in sorted(slots)]


def udev_text(records: list[Record]) -> str:
    return "\n".join(f"E:MEMORY_DEVICE_{n}_{k}={v}" for n, record in enumerate(records) for k, v in record.items())


def dmidecode_records(listing: str) -> list[Record]:
    records = []
    for block in re.split(r"^Memory Device\s*$", listing, flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r"^\s+([^:\n]+): (.*?)\s*$", block, re.MULTILINE))
        size = re.fullmatch(r"(\d+) ([kKMGT])i?B", fields.get("Size", ""))
        configured = fields.get("Configured Memory Speed") or fields.get("Configured Clock Speed", "")
        values = (
            *(fields.get(name, "") for name in ("Locator", "Bank Locator")),
            str(int(size[1]) * 1024 ** " KMGT".index(size[2].upper())) if size else "",
            fields.get("Type", ""),
            *(speed.partition(" ")[0] for speed in (fields.get("Speed", ""), configured)),
        )
        records.append(dict(zip(FIELDS, values, strict=True)))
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
            kib = 1024 * extended_mib if size == 0x7FFF else size & 0x7FFF if size & 0x8000 else 1024 * size
            values = (strings[locator], strings[bank], 1024 * kib, _SMBIOS_TYPES.get(kind, ""), rated, configured)
            records.append({key: str(value).strip() for key, value in zip(FIELDS, values, strict=True)})
    return records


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


def slots_of(records: list[Record], socket_count: int) -> list[Dimm]:
    records = [record for record in records if record.get("TYPE") != "Flash"]
    locators, banks = ([record.get(key, "") for record in records] for key in ("LOCATOR", "BANK_LOCATOR"))
    named = [bank if own is None else own for own, bank in zip(*map(sockets_named, (locators, banks)), strict=True)]
    sockets = _fill_in_sockets(named, socket_count)
    channels = [channel_named(locator, bank) for locator, bank in zip(locators, banks, strict=True)]
    crowding = Counter((socket, channel) for socket, channel in zip(sockets, channels, strict=True) if channel)
    if max(crowding.values(), default=0) > _MOST_SLOTS_PER_CHANNEL:  # as on Dell's servers, the letters are sockets
        letters = sorted(filter(None, set(channels)))
        sockets = [letters.index(letter) if letter else None for letter in channels]
        channels = [None] * len(records)
    repeats = Counter(locators)

    def number(record: Record, key: str) -> int | None:
        return int(record[key]) or None if record.get(key, "").isdecimal() else None

    return [
        Dimm(
            label=f"{bank} {locator}" if repeats[locator] > 1 and bank != locator else locator or f"slot {index}",
            size_bytes=number(record, "SIZE") or 0,
            type=record.get("TYPE") if "DDR" in record.get("TYPE", "") else None,
            socket=socket,
            channel=channel,
            rated_mts=number(record, "SPEED_MTS"),
            configured_mts=number(record, "CONFIGURED_SPEED_MTS"),
        )
        for index, (record, locator, bank, socket, channel) in enumerate(
            zip(records, locators, banks, sockets, channels, strict=True)
        )
    ]


def _fill_in_sockets(named: list[int | None], socket_count: int) -> list[int | None]:
    """Slots are listed socket by socket. That places those without a name, if it holds for all that have one."""
    count = max([socket_count, *(socket + 1 for socket in named if socket is not None)])
    in_order: list[int | None] = [index * count // len(named) for index in range(len(named))]
    confirmed = count == 1 or len(set(named) - {None}) == count
    agrees = all(socket in (None, place) for socket, place in zip(named, in_order, strict=True))
    return in_order if confirmed and agrees else named
