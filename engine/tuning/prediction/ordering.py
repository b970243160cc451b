"""Predicted speeds for the tuner, which tries the most promising candidates first."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.prediction.demand import demand_of
from rigtune.engine.tuning.prediction.predictor import Predictor
from rigtune.engine.tuning.prediction.rates.known import remembered_rates
from rigtune.engine.tuning.prediction.rates.learning import completed
from rigtune.engine.tuning.prediction.trials import Trials
from rigtune.engine.tuning.results import BackendName


class Predicted(NamedTuple):
    prompt_tps: float
    decode_tps: float


Predict = Callable[[Settings | LlamaSettings], Predicted | None]


def speed_predictor(model: ModelFile, topology: Topology, workload: Workload, report: Report, measure: bool) -> Predict:
    """Its answer is None where it cannot tell. With `measure`, rates that are not remembered are measured first."""
    try:
        demand = demand_of(model)
    except InputError:
        return lambda settings: None
    rates = remembered_rates(topology, report)
    if measure:
        rates = completed(rates, demand.main_types(), report)
    predictor = Predictor(rates, Trials(topology, report))
    fingerprint = model.fingerprint

    @cache
    def predict(settings: Settings | LlamaSettings) -> Predicted | None:
        case = predictor.case_like(demand, settings, workload)
        if not (case and rates.are_known):
            return None
        backend: BackendName = "embedded" if isinstance(settings, Settings) else "llama.cpp"
        correction = predictor.correction(case, fingerprint, backend)
        return Predicted(correction.prompt * case.prompt_tps(), correction.decode * case.decode_tps())

    return predict
