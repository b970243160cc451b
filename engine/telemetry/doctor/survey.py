"""Everything that the checks look at."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from rigtune.engine.machine.memory.dimms import Record
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.actions import Action
from rigtune.engine.telemetry.readings import Bandwidth, Drop, MachineSample


class Observations(msgspec.Struct):
    """What no file of the kernel's holds."""

    sample: MachineSample
    bandwidth: Bandwidth | None = None
    throttle: Drop | None = None
    cured: bool = False  # a later soak, as long, did not throttle
    busy_threads: list[list[int]] = []  # at each of several looks, the CPUs of the process's busy threads
    slots_problem: str = "The firmware's table of memory slots is not in this capture."
    slots_action: Action | None = None


@dataclass(frozen=True)
class Survey:
    root: Path
    topology: Topology
    slot_records: list[Record]
    observed: Observations
    replayed: bool
