"""How people name GPUs: by number, by PCI address, or by the start of a UUID."""

import re

from rigtune.engine.base.idlist import parse_ids

_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])")
_UUID = re.compile(r"gpu-([0-9a-f-]{1,36})")


def bus_id_of(text: str) -> str:
    """Return a PCI address as sysfs spells it. NVIDIA's tools write capitals and a longer domain, and lspci none."""
    parts = _BUS_ID.fullmatch(text.strip().lower())
    if not parts:
        raise ValueError(f"{text!r} is no PCI address")
    domain, bus, device, function = (int(part or "0", 16) for part in parts.groups())
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def parse_gpu_names(text: str) -> list[str]:
    """Ranges of numbers are spelt out."""
    names = []
    for item in text.lower().replace(",", " ").split():
        if identity := _UUID.fullmatch(item):
            names.append(f"GPU-{identity[1]}")
        elif ":" in item:
            names.append(bus_id_of(item))
        else:
            names += map(str, parse_ids(item))
    return list(dict.fromkeys(names))
