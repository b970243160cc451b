"""Surveys this machine or a capture of another, and runs every check on it."""

import os
import time
from datetime import datetime
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report
from rigtune.engine.machine.memory import dimms
from rigtune.engine.machine.memory.free_memory import free_bytes_by_node
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.telemetry.actions import without_command
from rigtune.engine.telemetry.doctor import gpus, kernel, memory, process
from rigtune.engine.telemetry.doctor.snapshot import replayed_observations
from rigtune.engine.telemetry.doctor.survey import Observations, Survey
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis, Examination
from rigtune.engine.telemetry.monitor.sampling import Monitor
from rigtune.engine.telemetry.readings import Drop, MachineSample, Unavailable
from rigtune.engine.telemetry.records import Records, Soak
from rigtune.engine.telemetry.sources.problem import NeedsRootError, SourceError
from rigtune.engine.telemetry.sources.root.programs import memory_table
from rigtune.engine.telemetry.sources.temperatures.hwmon import Hwmon

_LOOK_SECONDS = 1.0
_PATIENCE_SECONDS = 20  # for a BMC, or the page list of a large model


def diagnose(survey: Survey) -> Diagnosis:
    verdicts = [verdict for subject in (process, memory, gpus, kernel) for verdict in subject.check(survey)]
    return Diagnosis.of(verdicts, survey.replayed)


def examine_with(monitor: Monitor, topology: Topology, report: Report) -> Examination:
    survey = _survey_with(monitor, topology, report)
    return Examination(survey.topology, diagnose(survey), survey.observed.bandwidth)


def take_survey(root: Path, pid: int | None, unlock: bool, report: Report) -> Survey:
    topology = read_topology(root)
    if root != LIVE_ROOT:
        if pid is not None or unlock:
            raise InputError("--pid and --unlock are for the machine that you sit at. Leave out --sysroot.")
        observed = replayed_observations(root) or _captured(root)
        return Survey(root, topology, dimms.read_records(root), observed, replayed=True)

    with Monitor(topology, pid, unlock) as monitor:
        return _survey_with(monitor, topology, report)


def _survey_with(monitor: Monitor, topology: Topology, report: Report) -> Survey:
    """Of this machine, with whatever rights the monitor has."""
    records = dimms.read_records(LIVE_ROOT)
    if monitor.helper:
        monitor.helper.wait_for_authorisation()
    threads = monitor.watched.busy_threads(_LOOK_SECONDS) if monitor.watched else []
    sample = next(monitor.samples(0.2, _PATIENCE_SECONDS), None)
    if sample is None:
        raise InputError("The process ended while it was examined. Start it again.")
    observed = Observations(sample, busy_threads=threads)
    if not any("SPEED_MTS" in record for record in records):
        try:
            records = _firmware_records(monitor) or records
            observed.slots_problem = "The firmware lists no memory modules."
        except SourceError as error:
            observed.slots_problem = without_command(str(Unavailable.of(error)), error.action)
            observed.slots_action = error.action
    _recall(observed, topology, report)
    return Survey(LIVE_ROOT, topology.with_slots(records), records, observed, replayed=False)


def _firmware_records(monitor: Monitor) -> list[dimms.Record]:
    if not monitor.helper and os.geteuid() != 0:
        raise NeedsRootError("udev lists no memory modules, and the firmware's table needs root.")
    return dimms.dmidecode_records(monitor.helper.read("memory table", str) if monitor.helper else memory_table())


def _recall(observed: Observations, topology: Topology, report: Report) -> None:
    records = Records(topology, report)
    observed.bandwidth = records.bandwidth()
    observed.throttle = records.throttle()
    last_soak = next(records.newest_first(Soak), None)
    if observed.throttle and last_soak:
        observed.cured = _shows_cure(last_soak, observed.throttle, topology)


def _shows_cure(soak: Soak, drop: Drop, topology: Topology) -> bool:
    places = {f"node {node}" for node in soak.nodes} | {f"socket {topology.socket_of(node)}" for node in soak.nodes}
    later = datetime.fromisoformat(soak.started_at).timestamp() > drop.began_at
    longer = soak.trace[-1].seconds > 1.5 * drop.after_seconds
    throttled = any(other.is_memory_throttle for other in soak.drops)
    return drop.place in places and later and longer and not throttled


def _captured(root: Path) -> Observations:
    unavailable = {"gpus": Unavailable("This capture holds no GPU readings.")}
    sample = MachineSample(time.time(), unavailable=unavailable, free_bytes=free_bytes_by_node(root))
    try:
        sample.dimms.extend(Hwmon(root).read())
    except SourceError:
        sample.unavailable["dimms"] = Unavailable("This capture holds no DIMM temperatures.")
    return Observations(sample)
