"""Surveys this machine or a capture of another, and runs every check on it."""

import os
import time
from datetime import datetime
from pathlib import Path

from rigtune.engine.errors import InputError
from rigtune.engine.events import Report
from rigtune.engine.machine import dimms
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.telemetry.doctor import gpus, kernel, memory, process
from rigtune.engine.telemetry.doctor.survey import Observations, Survey
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.engine.telemetry.monitor import Monitor
from rigtune.engine.telemetry.readings import MachineSample, Unavailable
from rigtune.engine.telemetry.records import Records, Soak
from rigtune.engine.telemetry.snapshot import replayed_observations
from rigtune.engine.telemetry.sources.hwmon import Hwmon
from rigtune.engine.telemetry.sources.problem import UNLOCK, SourceError
from rigtune.engine.telemetry.sources.programs import memory_table

_LOOK_SECONDS = 1.0
_PATIENCE_SECONDS = 20  # for a BMC, or the page list of a large model


def diagnose(survey: Survey) -> Diagnosis:
    return Diagnosis.of(verdict for subject in (process, memory, gpus, kernel) for verdict in subject.check(survey))


def take_survey(root: Path, pid: int | None, unlock: bool, report: Report) -> Survey:
    topology, records = read_topology(root), dimms.read_records(root)
    if root != LIVE_ROOT:
        if pid is not None or unlock:
            raise InputError("--pid and --unlock are for the machine that you sit at. Leave out --sysroot.")
        return Survey(root, topology, records, replayed_observations(root) or _captured(root), replayed=True)

    with Monitor(topology, pid, unlock) as monitor:
        if monitor.helper:
            monitor.helper.wait_for_authorisation()
        threads = monitor.watched.busy_threads(_LOOK_SECONDS) if monitor.watched else []
        sample = next(monitor.samples(0.2, _PATIENCE_SECONDS), None)
        if sample is None:
            raise InputError(f"Process {pid} ended while it was examined. Start it again.")
        observed = Observations(sample, busy_threads=threads)
        if not any("SPEED_MTS" in record for record in records):
            try:
                records = _firmware_records(monitor) or records
                observed.slots_problem = "The firmware lists no memory modules."
            except SourceError as error:
                observed.slots_problem = str(Unavailable(error.reason, error.remedy))
    _recall(observed, topology, report)
    return Survey(root, topology.with_slots(records), records, observed, replayed=False)


def _firmware_records(monitor: Monitor) -> list[dimms.Record]:
    if not monitor.helper and os.geteuid() != 0:
        raise SourceError("udev lists no memory modules, and the firmware's table needs root.", UNLOCK)
    return dimms.dmidecode_records(monitor.helper.read("memory table", str) if monitor.helper else memory_table())


def _recall(observed: Observations, topology: Topology, report: Report) -> None:
    records = Records(topology, report)
    observed.bandwidth, observed.throttle = records.bandwidth(), records.throttle()
    if (drop := observed.throttle) and (soak := next(records.newest_first(Soak), None)):
        later = datetime.fromisoformat(soak.started_at).timestamp() > drop.began_at
        throttled = any(other.is_memory_throttle for other in soak.drops)
        covers = drop.place in {f"node {n}" for n in soak.nodes} | {
            f"socket {topology.package_of(n)}" for n in soak.nodes
        }
        observed.cured = later and covers and not throttled and soak.trace[-1].seconds > 1.5 * drop.after_seconds


def _captured(root: Path) -> Observations:
    absent = Unavailable("This capture does not hold them.")
    try:
        return Observations(MachineSample(time.time(), dimms=Hwmon(root).read(), unavailable={"gpus": absent}))
    except SourceError:
        return Observations(MachineSample(time.time(), unavailable={"gpus": absent, "dimms": absent}))
