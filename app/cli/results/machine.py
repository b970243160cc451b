"""The results of topology, bandwidth, monitor, doctor, check and desktop."""

from typing import Literal

import msgspec

from rigtune.app.cli.results.base import Result
from rigtune.engine.checking.verdicts import Check
from rigtune.engine.machine.processes import Listed
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.doctor.survey import Observations
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.engine.telemetry.readings import Bandwidth, Drop
from rigtune.engine.telemetry.records import Soak

MonitorEnd = Literal["time", "process-ended", "interrupted"]


class TopologyResult(Topology, Result, kw_only=True, frozen=True):  # type: ignore[misc]
    dimms_source: str


class PickResult(Result):
    cpus: str  # a list, as the kernel writes one


class BandwidthResult(Bandwidth, Result):
    pass


class SoakResult(BandwidthResult, kw_only=True):
    soak: Soak
    soak_summary: list[str]


class SeriesSummary(msgspec.Struct, kw_only=True):
    """One figure of the monitor, over all of its samples."""

    panel: str
    name: str
    unit: str
    place: str
    minimum: float
    maximum: float
    average: float
    source: str


class MonitorResult(Result, kw_only=True):
    ended: MonitorEnd
    summary: list[SeriesSummary]
    drops: list[Drop]
    replayed: bool = False
    synthetic: bool = False


class ProcessListResult(Result):
    processes: list[Listed]


class DoctorResult(Diagnosis, Result, kw_only=True):
    summary: str
    topology: Topology
    observed: Observations
    replayed: bool


class CheckResult(Result):
    checks: list[Check]
    summary: str
    report: str  # the path that it was written to


class DesktopResult(Result):
    path: str
