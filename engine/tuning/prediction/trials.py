"""This machine's own trials, by which predictions are corrected."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.tuning.prediction.demand import Demand, demand_of
from rigtune.engine.tuning.results import Outcome, Trial
from rigtune.engine.tuning.store.history import History
from rigtune.engine.tuning.store.profile import ModelIdentity

_RUNS_OF_ONE_MODEL = 3
_OTHER_MODELS = 4
FindDemand = Callable[[ModelIdentity], Demand | None]


@dataclass(frozen=True)
class Timed:
    trial: Trial
    workload: Workload
    demand: Demand


@dataclass(frozen=True)
class Tuning:
    run: int
    model: ModelIdentity
    outcome: Outcome


def demand_on_disk(identity: ModelIdentity) -> Demand | None:
    try:
        model = open_model(Path(identity.path), header_only=True) if identity.path else None
        return demand_of(model) if model and model.fingerprint == identity.fingerprint else None
    except RigtuneError:  # it has been moved or deleted since
        return None


class Trials:
    def __init__(self, topology: Topology, report: Report, find_demand: FindDemand = demand_on_disk) -> None:
        self._history = History()
        self._find_demand = find_demand
        self._of_recent_models: list[Timed] | None = None
        try:
            runs = self._history.runs()
        except RigtuneError as error:
            report(Notice(f"Predictions are not corrected by trials. {error}"))
            runs = []
        machine = topology.fingerprint
        self.tunings = [  # newest first
            Tuning(run.id, run.setup.model, run.profile.measurements)
            for run in runs
            if run.setup and run.setup.machine.fingerprint == machine and run.profile and run.profile.measurements
        ]

    def of_model(self, fingerprint: str, demand: Demand, every_trial: bool) -> list[Timed]:
        """Without `every_trial`, only each run's baseline and best, which cost nothing more to read."""
        timed = []
        for tuning in [each for each in self.tunings if each.model.fingerprint == fingerprint][:_RUNS_OF_ONE_MODEL]:
            searched = self._history.trials(tuning.run) if every_trial else []
            timed += _usable([tuning.outcome.baseline, tuning.outcome.best, *searched], tuning, demand)
        return timed

    def of_recent_models(self) -> list[Timed]:
        if self._of_recent_models is None:
            latest: dict[str, Tuning] = {}
            for tuning in self.tunings:
                latest.setdefault(tuning.model.fingerprint, tuning)
            self._of_recent_models = []
            for tuning in list(latest.values())[:_OTHER_MODELS]:
                if demand := self._find_demand(tuning.model):
                    trials = [tuning.outcome.baseline, tuning.outcome.best, *tuning.outcome.runners_up]
                    self._of_recent_models += _usable([trial for trial in trials if not trial.marks], tuning, demand)
        return self._of_recent_models


def _usable(trials: list[Trial], tuning: Tuning, demand: Demand) -> list[Timed]:
    """A speed that drafts raised, or that is a server's sum over its clients, says little of the machine."""
    workload = tuning.outcome.workload
    return [
        Timed(trial, workload, demand)
        for trial in trials
        if trial.draft_acceptance is None and trial.depth is None and workload.clients <= trial.settings.sequence_count
    ]
