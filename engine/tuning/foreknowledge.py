"""What a search starts from: the prediction, and the most alike run in this machine's history."""

from contextlib import suppress

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Report
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.prediction.ordering import speed_predictor
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.search.beliefs.surrogate import Foreknowledge
from rigtune.engine.tuning.store.history import History, Run, Setup

_FEW_CORES = 4  # leave so little to choose from that measuring for a prediction would take longer than it saves


def foreknowledge_of(
    model: ModelFile, setup: Setup, topology: Topology, resumed: Run | None, report: Report
) -> Foreknowledge:
    has_choices = len(topology.allowed_memory_nodes) > 1 or len(topology.cores) > _FEW_CORES
    predict = speed_predictor(model, topology, setup.request.workload, report, measure=has_choices)
    return Foreknowledge(predict, earlier_trials(setup, resumed))


def earlier_trials(setup: Setup, resumed: Run | None) -> list[Trial]:
    """Those of a finished run on this machine: of this model if possible, then of this workload, then the latest."""

    def is_usable(run: Run) -> bool:
        if not run.setup or run.state != "finished" or (resumed and run.id == resumed.id):
            return False
        backends = {run.setup.request.backend, setup.request.backend}
        shares_an_engine = backends != {"embedded", "llama.cpp"}
        return shares_an_engine and "machine" not in setup.unlike(run.setup)

    def likeness(run: Run) -> tuple[bool, bool, int]:
        assert run.setup
        unlike = setup.unlike(run.setup)
        return "model" not in unlike, "workload" not in unlike, run.id

    history = History()
    with suppress(RigtuneError):  # the recorder tells of a history that cannot be used
        if run := max(filter(is_usable, history.runs()), key=likeness, default=None):
            return history.trials(run.id)
    return []
