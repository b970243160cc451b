"""Orders a build's GPUs by their links to the host."""

import re

from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.tuning.llama.devices import Device


def fastest_first(devices: list[Device], cards: list[Gpu], bus_ids: dict[str, str]) -> list[Device]:
    """Those on a network come last. Unless every other's link is known, they keep the build's order."""
    local = [device for device in devices if not device.is_remote]
    speeds = {device: _speed(_card_of(device, devices, cards, bus_ids)) for device in local}
    if all(speeds.values()):
        local.sort(key=lambda device: -speeds[device])
    return local + [device for device in devices if device.is_remote]


def _card_of(device: Device, devices: list[Device], cards: list[Gpu], bus_ids: dict[str, str]) -> Gpu | None:
    if device.name in bus_ids:
        return next((card for card in cards if card.bus_id == bus_ids[device.name]), None)
    # Drivers number cards of one kind by their addresses, which tells them apart only if none is hidden.
    alike = [card for card in cards if card.name == device.label]
    peers = sorted((other for other in devices if other.label == device.label), key=lambda other: other.name)
    return alike[peers.index(device)] if len(alike) == len(peers) else None


def _speed(card: Gpu | None) -> int:
    """In lanes of the first generation, since each generation doubles them."""
    link = re.fullmatch(r"PCIe (\d+) x(\d+)", card.link or "") if card else None
    return int(link[2]) << (int(link[1]) - 1) if link else 0
