"""Measures a profile again: once for `bench`, or often enough to tell whether an update has made it slower."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Literal

import msgspec

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.conditions import Supervisor
from rigtune.engine.tuning.findings import Recheck
from rigtune.engine.tuning.llama.build import find_program, probe
from rigtune.engine.tuning.llama.command import LlamaCommand, required
from rigtune.engine.tuning.preparation import prepare, wait_for_machine
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import Outcome, Trial, TrialEnded
from rigtune.engine.tuning.search.gain import unpaired_gain
from rigtune.engine.tuning.search.space import engine_of
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.store.history import History, Setup
from rigtune.engine.tuning.store.profile import Profile

_LIMIT_SECONDS = 3600
_SLOWEST_PROMPT_TPS = 5
_DAY_TO_DAY = 0.03  # the runs were not paired, and a machine may differ by this much from one day to the next


def measure_again(profile: Profile, model: ModelFile, workload: Workload, repeats: int, report: Report) -> Trial:
    """Of a llama.cpp profile, in one load."""
    topology = read_topology()
    request = TuningRequest(llama=profile.settings, command=as_built_today(profile, None), workload=workload)
    wait_for_machine(model, request, topology, False, report)
    prepared = prepare(model, request, topology, report)
    assert profile.llama and request.command
    if profile.llama.build and request.command.build != profile.llama.build:
        advice = "rigtune recheck tells whether this one is slower."
        report(Notice(f"The profile was tuned for another build, {profile.llama.build}. {advice}"))
    with closing(prepared.llamas[profile.settings.build]) as backend:
        trial = backend.measure(TrialStage.CONFIRM, profile.settings, repeats, True, _limit_seconds(workload))
    if trial.error:
        raise RigtuneError(trial.error)
    return trial


def recheck(
    profile: Profile, model: ModelFile, llama_dir: Path | None, loads: int, wait: bool, report: Report
) -> Recheck:
    """Run the profile's settings on the build that is there now, and add the result to the history."""
    topology = read_topology()
    record = _record_of(profile, model, topology)
    request = TuningRequest(workload=record.workload, goal=record.goal)
    if profile.backend == "llama.cpp":
        request.llama = profile.settings
        request.command = as_built_today(profile, llama_dir)
    elif llama_dir:
        raise InputError("--llama-dir needs a profile of llama.cpp, and this one is the embedded engine's.")
    else:
        request.embedded = record.best.settings  # with the context that the record was measured in
    wait_for_machine(model, request, topology, wait, report)
    prepared = prepare(model, request, topology, report)
    settings = prepared.baseline
    trials = []
    with closing(Supervisor(prepared.backends, model.paths, topology, None, unlock=False)) as backend:
        for load in range(loads):
            report(Progress("Measuring again", load, loads))
            # On the prompts of the record's confirmation, which count from 1.
            trial = backend.measure(TrialStage.CONFIRM, settings, 1, True, _limit_seconds(record.workload), load + 1)
            report(TrialEnded(msgspec.structs.replace(trial, breakdown={})))
            if trial.error:
                raise RigtuneError(f"The profile's settings no longer work. {trial.error}")
            trials.append(trial)
    result = _compared(trials, record, prepared.builds[engine_of(settings)].name, profile.tuned_build)
    assert profile.model and profile.machine
    try:
        History().add_recheck(Setup(request, profile.model, profile.machine, result.build), result)
    except RigtuneError as error:
        report(Notice(f"This is not being recorded. {error}"))
    return result


def _record_of(profile: Profile, model: ModelFile, topology: Topology) -> Outcome:
    record = profile.measurements
    if not (record and profile.model and profile.machine) or len(record.best.decode_runs) < 2:
        raise InputError("The profile holds no record to compare with. Give one that rigtune tune has confirmed.")
    if record.verdict == "provisional":
        raise InputError("The profile's speeds were never confirmed. Go on with rigtune tune --resume.")
    if profile.model.fingerprint != model.fingerprint:
        raise InputError("The model has changed since the profile's record, so the build is not all that differs.")
    if profile.machine.fingerprint != topology.fingerprint:
        raise InputError("The profile's record is of another machine, or of other CPUs of it. Tune here first.")
    untracked = {"build": None} if profile.backend == "llama.cpp" else {"context": profile.settings.context}
    if record.best.backend != profile.backend or replace(record.best.settings, **untracked) != profile.settings:
        raise InputError("The profile's settings were edited after its record was measured. Tune again.")
    return record


def as_built_today(profile: Profile, llama_dir: Path | None) -> LlamaCommand:
    command = msgspec.structs.replace(required(profile.llama))
    if llama_dir:
        command.program = find_program(llama_dir)
        command.subcommand = None
    probe(command).adapt(command)
    return command


def _compared(trials: list[Trial], record: Outcome, build: str, recorded_build: str) -> Recheck:
    best = record.best
    recorded_rates = zip(best.prompt_runs, best.decode_runs, strict=False)
    recorded_runs = [best.with_runs([prompt_tps], [decode_tps]) for prompt_tps, decode_tps in recorded_rates]
    gain, (low, high) = unpaired_gain(list(map(record.seconds, recorded_runs)), list(map(record.seconds, trials)))
    verdict: Literal["slower", "faster", "no-difference"] = "no-difference"
    if high < 0 and gain < -_DAY_TO_DAY:
        verdict = "slower"
    elif low > 0 and gain > _DAY_TO_DAY:
        verdict = "faster"
    return Recheck(
        verdict=verdict,
        build=build,
        recorded_build=recorded_build,
        prompt_tps=median(trial.prompt_runs[0] for trial in trials),
        decode_tps=median(trial.decode_runs[0] for trial in trials),
        recorded_prompt_tps=median(best.prompt_runs),
        recorded_decode_tps=median(best.decode_runs),
        gain=gain,
        gain_interval=(low, high),
        loads=len(trials),
        marks=list(dict.fromkeys(mark for trial in (best, *trials) for mark in trial.marks)),
    )


def _limit_seconds(workload: Workload) -> float:
    return _LIMIT_SECONDS + workload.clients * workload.depth / _SLOWEST_PROMPT_TPS
