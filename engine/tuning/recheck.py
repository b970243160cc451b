"""Measures a llama.cpp profile again."""

from contextlib import closing

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.telemetry.monitor.background import BackgroundWatch
from rigtune.engine.tuning.preparation import prepare, wait_for_machine
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.store.profile import Profile

_LIMIT_SECONDS = 3600


def recheck(profile: Profile, model: ModelFile, workload: Workload, repeats: int, report: Report) -> Trial:
    topology = read_topology()
    request = TuningRequest(llama=profile.settings, command=profile.llama, workload=workload)
    wait_for_machine(model, request, topology, False, report)
    prepared = prepare(model, request, topology, report)
    assert prepared.llama and profile.llama
    if profile.llama.build and prepared.builds != [f"llama.cpp {profile.llama.build}"]:
        report(Notice(f"The profile was tuned for another build, {profile.llama.build}. Run rigtune tune again."))
    with closing(prepared.llama) as backend, closing(BackgroundWatch(topology, report)):
        trial = backend.measure(
            TrialStage.CONFIRM, profile.settings, repeats, restart=True, limit_seconds=_LIMIT_SECONDS
        )
    if trial.error:
        raise RigtuneError(trial.error)
    return trial
