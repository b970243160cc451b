"""A socket's memory modules by channel. The firmware lists slots and a BMC lists sensors, each under its own names."""

import re
from functools import cache
from typing import NamedTuple

from rigtune.engine.base.units import counted
from rigtune.engine.machine.cores import grouped
from rigtune.engine.machine.memory.channels import populations
from rigtune.engine.machine.memory.dimms import Dimm
from rigtune.engine.machine.memory.slot_names import natural_order
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.readings import DimmReading

_FILLER = re.compile(r"DIMM|TEMP(?:ERATURE)?|\bMEM(?:ORY)?\b", re.IGNORECASE)
_SOCKET_PREFIX = re.compile(r"^(?:CPU|PROC|P) ?\d (?=.)", re.IGNORECASE)


class Module(NamedTuple):
    slot: Dimm | None
    sensor: DimmReading | None

    @property
    def label(self) -> str:
        named = self.sensor or self.slot
        return named.label if named else ""

    @property
    def place(self) -> str:
        return f"dimm {self.label}"

    @property
    def is_empty(self) -> bool:
        return bool(self.slot and not self.slot.size_bytes)


@cache
def short_name(label: str) -> str:
    """What is printed on the board: A1, for both P1_DIMMA1 and P1-DIMMA1 Temp."""
    words = " ".join(re.split(r"[\W_]+", _FILLER.sub(" ", label))).strip()
    return _SOCKET_PREFIX.sub("", words) or label


def channels_of(scene: Scene, socket: int | None) -> list[list[Module]]:
    """With None, those on no known socket. Where the two lists do not match, the sensors stand for the modules."""
    slots = [slot for slot in scene.topology.slots if slot.socket == socket]
    sensors = {short_name(sensor.label).upper(): sensor for sensor in _sensors_of(scene, socket)}
    names = [short_name(slot.label).upper() for slot in slots]
    is_unambiguous = len(sensors) == len(_sensors_of(scene, socket)) and len(set(names)) == len(names)
    if sensors and not (is_unambiguous and sensors.keys() <= set(names)):
        in_order = sorted(_sensors_of(scene, socket), key=lambda sensor: natural_order(sensor.label))
        return [[Module(None, sensor)] for sensor in in_order]
    modules = [Module(slot, sensors.get(name)) for slot, name in zip(slots, names, strict=True)]
    return grouped(modules, lambda module: module.slot and (module.slot.channel or module.slot.label))


def _sensors_of(scene: Scene, socket: int | None) -> list[DimmReading]:
    return [sensor for sensor in scene.sample.dimms if _socket_of(scene, sensor) == socket]


def _socket_of(scene: Scene, sensor: DimmReading) -> int | None:
    if sensor.socket in scene.sockets:
        return sensor.socket
    name = short_name(sensor.label).upper()
    sockets = [slot.socket for slot in scene.topology.dimms if short_name(slot.label).upper() == name]
    return sockets[0] if len(sockets) == 1 and sockets[0] in scene.sockets else None


def describe_population(scene: Scene, socket: int) -> str:
    """Such as "8 x 16 GiB DDR4-2133 on 4 of 4 channels", or nothing if no module is listed."""
    dimms = [dimm for dimm in scene.topology.dimms if dimm.socket == socket]
    if not dimms:
        return ""
    sizes = {dimm.size_bytes for dimm in dimms}
    text = counted(len(dimms), "DIMM")
    if len(sizes) == 1:
        text = f"{len(dimms)} \N{MULTIPLICATION SIGN} {sizes.pop() / 2**30:g} GiB"
    speed = min(filter(None, (dimm.configured_mts for dimm in dimms)), default=None)
    if kind := "-".join(str(fact) for fact in (dimms[0].type, speed) if fact):
        text += f" {kind}"
    placed = populations(scene.topology)
    if not placed or not placed[socket].channel_bytes:
        return text
    filled = placed[socket].filled_channels or 0
    if placed[socket].channels in (None, filled):
        return f"{text} on {counted(filled, 'channel')}"
    return f"{text} on {filled} of {placed[socket].channels} channels"
