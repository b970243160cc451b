"""How each socket's memory channels are filled, and the bandwidth that this allows in theory."""

import re
from collections import Counter
from dataclasses import dataclass

from rigtune.engine.machine.dimms import Dimm
from rigtune.engine.machine.topology import Topology

_BYTES_PER_TRANSFER = 8
# For boards whose slot names do not tell.
_CHANNELS_BY_CPU = {
    r"Xeon\(R\) CPU E5-[124]6\d\d": 4,
    r"Xeon\(R\) CPU +[EXLW]5[56]\d\d": 3,
    r"Xeon\(R\) (Bronze|Silver|Gold|Platinum) [3-8][12]\d\d": 6,
    r"Xeon\(R\) (Bronze|Silver|Gold|Platinum) [3-8][345]\d\d": 8,
    r"EPYC 7\w{3}": 8,
    r"EPYC 9\w{3}": 12,
}


@dataclass(frozen=True)
class Population:
    package: int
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
    name = topology.cpu_name or ""
    by_cpu = next((count for model, count in _CHANNELS_BY_CPU.items() if re.search(model, name, re.IGNORECASE)), None)
    found = []
    for socket, package in enumerate(topology.packages):
        dimms, empty = ([d for d in slots if d.socket == socket] for slots in (topology.dimms, topology.empty_slots))
        names, sizes = {slot.channel for slot in dimms + empty}, Counter[str]()
        if all(dimm.channel for dimm in dimms):
            for dimm in dimms:
                sizes[dimm.channel or ""] += dimm.size_bytes
        # A table that has no speeds is the error-correction driver's, which leaves out empty slots.
        whole_table = bool(topology.empty_slots) or any(dimm.rated_mts for dimm in dimms)
        if whole_table and names and None not in names:
            channels: int | None = len(names)
        else:
            channels = by_cpu and (min(by_cpu, len(dimms + empty)) if whole_table else by_cpu)
        found.append(Population(package, dimms, empty, channels, dict(sizes) or None))
    return found
