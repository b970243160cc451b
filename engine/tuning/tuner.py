"""Tunes one model on this machine, from the checks beforehand to the saved profile and the history."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Event, Notice, Report
from rigtune.engine.base.files import require_utf8, write_text
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import format_bytes
from rigtune.engine.machine.allocation import read_allocation
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.measuring.description import describe
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.synthetic import is_built_in
from rigtune.engine.telemetry.records import Records
from rigtune.engine.tuning.conditions import Supervisor
from rigtune.engine.tuning.foreknowledge import foreknowledge_of
from rigtune.engine.tuning.llama.running.explanation import explain_servers
from rigtune.engine.tuning.llama.running.observation import disk_of
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.preparation import Prepared, check_destination, other_work, prepare, wait_for_machine
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import MemoryLimit, Outcome, Trial, TrialEnded, TuningPlan
from rigtune.engine.tuning.search.experiment import Experiment
from rigtune.engine.tuning.search.space import engine_of
from rigtune.engine.tuning.search.trial_runner import TrialRunner
from rigtune.engine.tuning.store.history import History, Run, Setup, State
from rigtune.engine.tuning.store.profile import (
    MachineIdentity,
    ModelIdentity,
    Profile,
    profile_text,
    read_profile,
    saved_profile_path,
)

_SOAK_MARGIN = 1.5  # times the load after which this machine throttled
_DISK_BOUND_BYTES_PER_SECOND = 50e6


@dataclass(frozen=True)
class Tuned:
    profile: Profile
    saved_at: Path | None
    run: int | None  # in the history, if that holds this result
    interrupted: bool
    save_error: str | None = None  # why the profile could not be written


class _Recorder:
    """Keeps the history. Tuning goes on without one that cannot be written, which gets another chance at the end."""

    def __init__(self, setup: Setup, resumed: Run | None, report: Report) -> None:
        self._history = History()
        self._setup = setup
        self._resumed = resumed.id if resumed else None
        self._report = report
        self._run: int | None = None
        self._unsaved: list[Trial] = []
        self._has_failed = False
        self._save()

    def report(self, event: Event) -> None:
        if isinstance(event, TrialEnded) and not event.replayed:
            self._unsaved.append(event.trial)
            if not self._has_failed:  # each attempt on a locked file would take seconds from the budget
                self._save()
        self._report(event)

    def end(self, state: State, profile: Profile | None = None) -> int | None:
        """Return the run's number, if the history now holds all of it."""
        return self._run if self._save(state, profile) else None

    def _save(self, state: State | None = None, profile: Profile | None = None) -> bool:
        try:
            if self._run is None:
                self._run = self._history.begin(self._setup, self._resumed)
            while self._unsaved:
                self._history.add_trial(self._run, self._unsaved[0])
                del self._unsaved[0]
            if state:
                self._history.end(self._run, state, profile)
        except RigtuneError as error:
            if not self._has_failed:
                self._report(Notice(f"This run is not being recorded. {error}"))
            self._has_failed = True
            return False
        return True


def plan_of(model: ModelFile, request: TuningRequest, report: Report) -> TuningPlan:
    topology = read_topology()
    soak_seconds = _soak_seconds(request, Records(topology, report))
    plan = prepare(model, request, topology, report).plan(model, request, soak_seconds)
    return msgspec.structs.replace(plan, other_work=other_work(model, request, topology))


def tune(
    model: ModelFile,
    request: TuningRequest,
    report: Report,
    resumed: Run | None = None,
    wait: bool = False,
    unlock: bool = False,
    ceiling: Callable[[Topology], float | None] = lambda topology: None,
) -> Tuned:
    topology = read_topology()
    require_utf8([_identity_of(model, request).path, request])
    check_destination(Path(request.out or saved_profile_path(model.fingerprint, topology.fingerprint)))
    if request.llama or wait:
        wait_for_machine(model, request, topology, wait, report)
    prepared = prepare(model, request, topology, report)
    records = Records(topology, report)
    machine = MachineIdentity(topology.describe(), topology.fingerprint, read_allocation(topology))
    builds = ", ".join(build.name for build in prepared.builds.values())
    setup = Setup(request, _identity_of(model, request), machine, builds)
    if resumed and resumed.setup and (unlike := setup.unlike(resumed.setup)):
        raise InputError(f"Run {resumed.id} had another {' and '.join(unlike)}. Use --rerun {resumed.id} instead.")
    soak_seconds = _soak_seconds(request, records)
    throttle = records.throttle()
    throttle_celsius = throttle.celsius if throttle else None
    report(prepared.plan(model, request, soak_seconds))

    recorder = _Recorder(setup, resumed, report)
    try:
        with closing(Supervisor(prepared.backends, model.paths, topology, throttle_celsius, unlock)) as backend:
            # This may compile too, so it comes before the budget starts.
            bytes_per_second = None if prepared.uses_gpu else ceiling(topology)
            if bytes_per_second:
                report(MemoryLimit(bytes_per_second / _token_bytes(model, request)))
            foreknowledge = foreknowledge_of(model, setup, topology, resumed, report)
            runner = TrialRunner(backend, request.workload, recorder.report, prepared.clock)
            experiment = Experiment(
                runner,
                prepared.baseline,
                prepared.spaces,
                request.goal,
                request.budget_seconds,
                soak_seconds,
                prepared.builds,
                foreknowledge,
            )
            outcome = experiment.run(History().trials(resumed.id) if resumed else ())
    except (RigtuneError, KeyboardInterrupt) as error:
        recorder.end("stopped" if isinstance(error, KeyboardInterrupt) else "failed")
        raise
    _explain(outcome, model, request, prepared, bytes_per_second)
    profile = _profile_of(outcome, setup, prepared)
    run = recorder.end("stopped" if experiment.interrupted else "finished", profile)

    unsaved = Tuned(profile, None, run, experiment.interrupted)
    out = Path(request.out or saved_profile_path(model.fingerprint, topology.fingerprint, profile.backend))
    try:
        if outcome.verdict == "provisional" and _is_worth_keeping(out):
            report(Notice(f"The result is provisional, so {out} is kept as it was."))
            return unsaved
        write_text(out, profile_text(profile))
    except RigtuneError as error:
        return replace(unsaved, save_error=str(error))
    except OSError as error:  # of a device or a pipe, or of a folder that was closed meanwhile
        return replace(unsaved, save_error=f"Cannot write {out}: {error.strerror}.")
    return replace(unsaved, saved_at=out)


def _identity_of(model: ModelFile, request: TuningRequest) -> ModelIdentity:
    """Only the embedded engine can find the built-in model without a path."""
    needs_path = request.llama or not is_built_in(model.paths[0])
    return ModelIdentity(model.name, model.fingerprint, str(model.paths[0]) if needs_path else None, model.synthetic)


def _soak_seconds(request: TuningRequest, records: Records) -> float:
    if request.soak_seconds is not None:
        return request.soak_seconds
    throttle = records.throttle()
    return _SOAK_MARGIN * throttle.after_seconds if throttle else 0.0


def _token_bytes(model: ModelFile, request: TuningRequest) -> int:
    """What decoding one token reads."""
    described = describe(model)
    return described.active_bytes_per_token + request.workload.depth * (described.kv_bytes_per_token or 0)


def _explain(
    outcome: Outcome, model: ModelFile, request: TuningRequest, prepared: Prepared, ceiling: float | None
) -> None:
    best = outcome.best
    outcome.build = prepared.builds[engine_of(best.settings)].name
    # A GPU, or a pass over the weights that serves several sequences, spares a token some of its reads.
    spares_reads = isinstance(best.settings, Settings) and (
        best.settings.asks_for_a_gpu or best.settings.sequence_count > 1
    )
    if ceiling and best.decode_tps and not spares_reads and request.workload.clients == 1:
        outcome.ceiling_share = best.decode_tps * _token_bytes(model, request) / ceiling
    if (best.disk_bytes_per_token or 0) * (best.decode_tps or 0) > _DISK_BOUND_BYTES_PER_SECOND:
        outcome.notes.append(
            f"Each token reads {format_bytes(best.disk_bytes_per_token or 0)} from {disk_of(model.paths[0])}, which "
            "is likely the limit. More memory, a smaller file or a faster disk would help most."
        )
    explain_servers(outcome, prepared.llamas)
    other = (outcome.challenger or best).settings
    if prepared.embedded and prepared.embedded.compares_answers and request.embedded and isinstance(other, Settings):
        outcome.answer_change = prepared.embedded.answer_change(request.embedded, other)
    for name, llama in prepared.llamas.items():
        whose = f"{prepared.builds[LlamaSettings, name].name}: " if request.further_builds else ""
        outcome.notes += [whose + warning for warning in llama.warnings]
    if best.backend == "embedded" and request.command:
        lacking = [option[0] for option in request.command.options]
        if prepared.uses_gpu:
            lacking.append("GPU offloading")
        lacking += [name for name in request.command.environment if name.startswith("LLAMA_ARG_")]
        if lacking:
            outcome.notes.append(f"Your command has these, which the embedded engine's lacks: {', '.join(lacking)}.")


def _profile_of(outcome: Outcome, setup: Setup, prepared: Prepared) -> Profile:
    request = setup.request
    settings = outcome.best.settings
    command = None
    evict = False
    if outcome.best.backend == "llama.cpp":
        command = request.command_of(settings)
        evict = prepared.llamas[settings.build].evicts and settings.maps_the_file
        settings = replace(settings, build=None)  # the command now says which it is
    elif request.embedded:
        # The context may have been grown for the tests alone.
        settings = replace(settings, context=request.overrides.pinned(request.embedded, request.embedded).context)
    return Profile(
        backend=outcome.best.backend,
        settings=settings,
        llama=command,
        evict=evict,
        model=setup.model,
        machine=setup.machine,
        measurements=outcome,
    )


def _is_worth_keeping(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size == 0:
        return False
    try:
        measurements = read_profile(path).measurements
    except InputError:
        return True  # somebody's edits, or a newer format
    return measurements is None or measurements.verdict != "provisional"
