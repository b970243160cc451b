"""Tunes the embedded engine for one model on this machine, from the checks beforehand to the saved profile."""

import os
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from rigtune.engine.architectures import build_plan
from rigtune.engine.errors import InputError
from rigtune.engine.events import Notice, Report
from rigtune.engine.files import write_text
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.free_memory import read_free_memory
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.figures import Workload
from rigtune.engine.runtime.footprint import check_fit, footprint, with_room_for
from rigtune.engine.settings import Settings
from rigtune.engine.tuning.embedded import EmbeddedBackend
from rigtune.engine.tuning.profile import (
    MachineIdentity,
    ModelIdentity,
    Profile,
    profile_text,
    read_profile,
    saved_profile_path,
)
from rigtune.engine.tuning.results import TuningPlan
from rigtune.engine.tuning.search import Search, count_trials
from rigtune.engine.tuning.space import Space


@dataclass(frozen=True)
class Tuned:
    profile: Profile
    saved_at: Path | None
    interrupted: bool


def tune(
    model: ModelFile, start: Settings, workload: Workload, budget_seconds: float, out: Path | None, report: Report
) -> Tuned:
    topology, plan = read_topology(), build_plan(model)
    out = out or saved_profile_path(model.fingerprint, topology.fingerprint)
    _check_destination(out, model)
    arrangement = arrange(topology, with_room_for(workload.context, plan, start))
    needed = footprint(plan, arrangement)
    check_fit(needed, start, read_free_memory())
    space, baseline = Space(topology, workload), arrangement.settings
    report(TuningPlan(model.name, model.synthetic, count_trials(space, baseline), budget_seconds, needed.total_bytes))
    if not arrangement.binds:
        report(Notice("There is one memory node, so placement offers no choice and is not tried.", "note"))

    with closing(EmbeddedBackend(model, space, report)) as backend:
        search = Search(backend, space, budget_seconds, report)
        outcome = search.run(baseline)
    path = None if model.synthetic else str(model.paths[0])
    profile = Profile(
        settings=replace(outcome.best.settings, context=start.context),
        model=ModelIdentity(model.name, model.fingerprint, path, model.synthetic),
        machine=MachineIdentity(topology.describe(), topology.fingerprint),
        measurements=outcome,
    )
    if outcome.verdict == "provisional" and _is_worth_keeping(out):
        report(Notice(f"The result is provisional, so {out} is kept as it was."))
        return Tuned(profile, None, search.interrupted)
    write_text(out, profile_text(profile))
    return Tuned(profile, out, search.interrupted)


def _check_destination(out: Path, model: ModelFile) -> None:
    """Refuse now what would otherwise fail, or do harm, after the whole search."""
    folder = next(folder for folder in out.resolve().parents if os.path.exists(folder))  # noqa: PTH110 (never raises)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK) or out.is_dir():
        raise InputError(f"Cannot write a profile to {out}. Give --out a file in a folder that you can write to.")
    if out.exists() and any(out.samefile(path) for path in model.paths):
        raise InputError(f"{out} is the model itself. Give --out another file.")


def _is_worth_keeping(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size == 0:
        return False
    try:
        measurements = read_profile(path).measurements
    except InputError:
        return True  # somebody's edits, or a newer format
    return measurements is None or measurements.verdict != "provisional"
