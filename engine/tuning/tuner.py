"""Tunes one model on this machine, from the checks beforehand to the saved profile and the history."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from rigtune.engine.errors import InputError, RigtuneError
from rigtune.engine.events import Event, Notice, Report
from rigtune.engine.files import write_text
from rigtune.engine.machine.allocation import read_allocation
from rigtune.engine.machine.topology import Topology, read_topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.description import describe
from rigtune.engine.telemetry.records import Records
from rigtune.engine.tuning.campaign import Experiment
from rigtune.engine.tuning.conditions import Supervisor
from rigtune.engine.tuning.history import History, Run, Setup
from rigtune.engine.tuning.ledger import TrialRunner
from rigtune.engine.tuning.llama.observation import disk_of
from rigtune.engine.tuning.preparation import Prepared, check_destination, prepare, wait_for_machine
from rigtune.engine.tuning.profile import (
    MachineIdentity,
    ModelIdentity,
    Profile,
    profile_text,
    read_profile,
    saved_profile_path,
)
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import Outcome, TrialEnded, TuningPlan
from rigtune.engine.units import format_bytes

_SOAK_MARGIN = 1.5  # times the load after which this machine throttled
_DISK_BOUND_BYTES_PER_SECOND = 50e6


@dataclass(frozen=True)
class Tuned:
    profile: Profile
    saved_at: Path | None
    run: int | None  # in the history
    interrupted: bool


class _Recorder:
    """Keeps the history. Tuning goes on without one that cannot be written."""

    def __init__(self, setup: Setup, resumed: Run | None, report: Report) -> None:
        self._history, self._report = History(), report
        self.run: int | None = 0
        self.write(lambda history, _: setattr(self, "run", history.begin(setup, resumed.id if resumed else None)))

    def report(self, event: Event) -> None:
        if isinstance(event, TrialEnded) and not event.replayed:
            self.write(lambda history, run: history.add_trial(run, event.trial))
        self._report(event)

    def write(self, action: Callable[[History, int], None]) -> None:
        try:
            if self.run is not None:
                action(self._history, self.run)
        except RigtuneError as error:
            self.run = None
            self._report(Notice(f"This run is not being recorded. {error}"))


def plan_of(model: ModelFile, request: TuningRequest, report: Report) -> TuningPlan:
    topology = read_topology()
    soak_seconds = _soak_seconds(request, Records(topology, report))
    return prepare(model, request, topology, report).plan(model, request, soak_seconds)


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
    check_destination(Path(request.out or saved_profile_path(model.fingerprint, topology.fingerprint)))
    if request.llama or wait:
        wait_for_machine(model, request, topology, wait, report)
    prepared, records = prepare(model, request, topology, report), Records(topology, report)
    identity = ModelIdentity(
        model.name, model.fingerprint, None if model.synthetic else str(model.paths[0]), model.synthetic
    )
    setup = Setup(
        request,
        identity,
        MachineIdentity(topology.describe(), topology.fingerprint, read_allocation(topology)),
        ", ".join(prepared.builds),
    )
    if resumed and resumed.setup and (unlike := setup.unlike(resumed.setup)):
        raise InputError(f"Run {resumed.id} had another {' and '.join(unlike)}. Use --rerun {resumed.id} instead.")
    soak_seconds, throttle = _soak_seconds(request, records), records.throttle()
    report(prepared.plan(model, request, soak_seconds))

    recorder = _Recorder(setup, resumed, report)
    try:
        with closing(
            Supervisor(prepared.backends, model.paths, topology, throttle.celsius if throttle else None, unlock)
        ) as backend:
            runner = TrialRunner(backend, request.workload, recorder.report)
            bytes_per_second = None if prepared.uses_gpu else ceiling(topology)
            experiment = Experiment(
                runner, prepared.baseline, prepared.spaces, request.goal, request.budget_seconds, soak_seconds
            )
            outcome = experiment.run(History().trials(resumed.id) if resumed else ())
    except (RigtuneError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        recorder.write(lambda history, run: history.end(run, "stopped" if stopped else "failed", None))
        raise
    _explain(outcome, model, request, prepared, bytes_per_second)
    profile = _profile_of(outcome, setup, prepared)
    recorder.write(lambda history, run: history.end(run, "stopped" if experiment.interrupted else "finished", profile))

    out = Path(request.out or saved_profile_path(model.fingerprint, topology.fingerprint, profile.backend))
    if outcome.verdict == "provisional" and _is_worth_keeping(out):
        report(Notice(f"The result is provisional, so {out} is kept as it was."))
        return Tuned(profile, None, recorder.run, experiment.interrupted)
    try:
        write_text(out, profile_text(profile))
    except RigtuneError as error:
        kept = f" The result is in the history: rigtune export --run {recorder.run}" * bool(recorder.run)
        raise RigtuneError(f"{error}{kept}") from error
    return Tuned(profile, out, recorder.run, experiment.interrupted)


def _soak_seconds(request: TuningRequest, records: Records) -> float:
    if request.soak_seconds is not None:
        return request.soak_seconds
    return _SOAK_MARGIN * throttle.after_seconds if (throttle := records.throttle()) else 0.0


def _explain(
    outcome: Outcome, model: ModelFile, request: TuningRequest, prepared: Prepared, ceiling: float | None
) -> None:
    best, described = outcome.best, describe(model)
    if ceiling and best.decode_tps and getattr(best.settings, "expert_cache", "off") == "off":
        token_bytes = described.active_bytes_per_token + request.workload.depth * (described.kv_bytes_per_token or 0)
        outcome.ceiling_share = best.decode_tps * token_bytes / ceiling
    if (best.disk_bytes_per_token or 0) * (best.decode_tps or 0) > _DISK_BOUND_BYTES_PER_SECOND:
        outcome.notes.append(
            f"Each token reads {format_bytes(best.disk_bytes_per_token or 0)} from {disk_of(model.paths[0])}, which "
            "is likely the limit. More memory, a smaller file or a faster disk would help most."
        )
    outcome.notes += prepared.llama.warnings if prepared.llama else []
    if best.backend == "embedded" and request.command:
        lacking = [option[0] for option in request.command.options] + ["GPU offloading"] * prepared.uses_gpu
        lacking += [name for name in request.command.environment if name.startswith("LLAMA_ARG_")]
        if lacking:
            outcome.notes.append(f"Your command has these, which the embedded engine's lacks: {', '.join(lacking)}.")


def _profile_of(outcome: Outcome, setup: Setup, prepared: Prepared) -> Profile:
    request, settings, command = setup.request, outcome.best.settings, None
    if outcome.best.backend == "llama.cpp":
        command = request.command
    elif request.embedded:
        # The context may have been grown for the tests alone.
        settings = replace(settings, context=request.overrides.pinned(request.embedded, request.embedded).context)
    return Profile(
        backend=outcome.best.backend,
        settings=settings,
        llama=command,
        evict=bool(command and prepared.llama and prepared.llama.evicts and settings.maps_the_file),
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
