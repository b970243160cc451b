"""How each socket's memory channels are filled, and the bandwidth that this allows in theory."""

from collections import Counter
from dataclasses import dataclass

from rigtune.engine.machine.cpu_models import memory_channels
from rigtune.engine.machine.memory.dimms import Dimm
from rigtune.engine.machine.memory.slot_names import natural_order
from rigtune.engine.machine.topology import Topology

_BYTES_PER_TRANSFER = 8


@dataclass(frozen=True)
class Population:
    socket: int
    dimms: list[Dimm]
    empty_slots: list[Dimm]
    channels: int | None
    channel_bytes: dict[str, int] | None  # of those that are filled, where names tell

    @property
    def filled_channels(self) -> int | None:
        """Where names do not tell, the most that these modules can fill."""
        if self.channel_bytes:
            return len(self.channel_bytes)
        return self.channels and min(self.channels, len(self.dimms))

    @property
    def slots_to_fill(self) -> list[str]:
        """The first slot of each empty channel, as far as names tell."""
        firsts: dict[str, str] = {}
        for slot in self.empty_slots:
            if not slot.channel or slot.channel in (self.channel_bytes or {}):
                continue
            if slot.channel not in firsts or slot.label == slot.channel:
                firsts[slot.channel] = slot.label
        return sorted(firsts.values(), key=natural_order)

    @property
    def peak_bytes_per_second(self) -> float | None:
        speeds = [speed for dimm in self.dimms if (speed := dimm.configured_mts or dimm.rated_mts)]
        # Soldered low-power memory is listed in pieces of other widths.
        if not speeds or not self.filled_channels or any("LP" in (dimm.type or "") for dimm in self.dimms):
            return None
        return self.filled_channels * min(speeds) * 1e6 * _BYTES_PER_TRANSFER


def populations(topology: Topology) -> list[Population]:
    """One for each socket that has a CPU, or none if the slots cannot be placed."""
    if not topology.dimms or any(dimm.socket is None for dimm in topology.dimms):
        return []
    return [_population(topology, socket) for socket in range(len(topology.packages))]


def _population(topology: Topology, socket: int) -> Population:
    dimms = [dimm for dimm in topology.dimms if dimm.socket == socket]
    empty = [slot for slot in topology.empty_slots if slot.socket == socket]
    channel_bytes: Counter[str] = Counter()
    if all(dimm.channel for dimm in dimms):
        for dimm in dimms:
            channel_bytes[dimm.channel or ""] += dimm.size_bytes
    channels = _channel_count(topology, dimms + empty)
    if channels:
        channels = max(channels, len(channel_bytes))
    return Population(socket, dimms, empty, channels, dict(channel_bytes) or None)


def _channel_count(topology: Topology, slots: list[Dimm]) -> int | None:
    """The channels that both the CPU and the board have, given one socket's slots."""
    by_cpu = memory_channels(topology.cpu_name)
    # A table that has no speeds is the error-correction driver's, which leaves out empty slots.
    lists_empty_slots = bool(topology.empty_slots) or any(dimm.rated_mts for dimm in topology.dimms)
    if not slots or not lists_empty_slots or any(slot.socket is None for slot in topology.empty_slots):
        return by_cpu
    if all(slot.channel for slot in slots):
        named = len({slot.channel for slot in slots})
        return min(named, by_cpu or named)
    return min(by_cpu, len(slots)) if by_cpu else None
