"""Predicts from this machine's rates, and corrects that by the trials most like the case."""

import statistics
from dataclasses import dataclass, replace

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.declarations import differences
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.arrangement import Arrangement, arrange
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.memory.footprint import SHORT_CONTEXT, check_length, with_room_for
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.prediction.case import Case, like_llama
from rigtune.engine.tuning.prediction.demand import Demand, demand_of
from rigtune.engine.tuning.prediction.findings import Correction
from rigtune.engine.tuning.prediction.gpu_share import accounted_share, cards_of, rough_share
from rigtune.engine.tuning.prediction.rates.known import Rates
from rigtune.engine.tuning.prediction.trials import Timed, Trials
from rigtune.engine.tuning.results import BackendName

_CACHE_MULTIPLE = 4  # a model smaller than this many L3 caches is faster than memory, and corrects no other


@dataclass(frozen=True)
class _Ratio:
    backend: BackendName
    case: Case
    decode: float
    prompt: float
    is_marked: bool


class Predictor:
    def __init__(self, rates: Rates, trials: Trials, every_trial: bool = True) -> None:
        self.rates = rates
        self._trials = trials
        self._every_trial = every_trial
        self._arrangements: dict[Settings, Arrangement] = {}
        self._ratios: dict[str | None, list[_Ratio]] = {}  # by the model's fingerprint; None is for any other model

    def case(self, demand: Demand, settings: Settings, workload: Workload) -> Case:
        usual_context = min(SHORT_CONTEXT, demand.trained_context or SHORT_CONTEXT)
        context = settings.context or max(usual_context, workload.context)
        check_length(workload.context, context)
        key = replace(settings, context=None)
        if key not in self._arrangements:  # slow to work out for many CPUs
            self._arrangements[key] = arrange(self.rates.topology, key)
        arrangement = self._arrangements[key]
        arrangement = replace(arrangement, settings=replace(arrangement.settings, context=context))
        share = rough_share(demand, arrangement.settings, cards_of(settings, self.rates.cards))
        return Case(demand, arrangement, workload, share, self.rates)

    def exact_case(self, model: ModelFile, settings: Settings, workload: Workload, report: Report) -> Case:
        """With the GPUs' share that the engine would give them now. It opens each for a moment."""
        case = self.case(demand_of(model), settings, workload)
        if not settings.asks_for_a_gpu:
            return case
        if case.demand.unsupported_reason:
            if not case.share.cards:
                report(Notice("No GPU is in use, so the prediction is for the CPU alone."))
            return case
        plan = build_plan(model)
        asked = arrange(self.rates.topology, with_room_for(workload.context, plan, settings))
        share, settled = accounted_share(plan, asked, self.rates.cards, report)
        return replace(case, arrangement=replace(asked, settings=settled), share=share)

    def case_like(self, demand: Demand, settings: Settings | LlamaSettings, workload: Workload) -> Case | None:
        """None for settings that this machine refuses, and for a llama-server that may put layers on a GPU."""
        if isinstance(settings, LlamaSettings):
            if self.rates.topology.gpus and settings.gpu_layers != 0:
                return None
            settings = like_llama(settings)
        try:
            return self.case(demand, settings, workload)
        except InputError:
            return None

    def correction(self, case: Case, fingerprint: str, backend: BackendName) -> Correction:
        if fingerprint not in self._ratios:
            timed = self._trials.of_model(fingerprint, case.demand, self._every_trial)
            self._ratios[fingerprint] = self._ratios_of(timed)
        if own := _alike(self._ratios[fingerprint], case, backend):
            nearest = min(_distance(ratio, case) for ratio in own)
            return _median([ratio for ratio in own if _distance(ratio, case) == nearest], of_this_model=True)
        if None not in self._ratios:
            cache_bytes = sum(domain.size_bytes or 0 for domain in self.rates.topology.l3_domains)
            recent = self._trials.of_recent_models()
            large = [timed for timed in recent if timed.demand.weight_bytes >= _CACHE_MULTIPLE * cache_bytes]
            self._ratios[None] = self._ratios_of(large)
        others = _alike(self._ratios[None], case, backend)
        return _median(others, of_this_model=False) if others else Correction()

    def _ratios_of(self, timings: list[Timed]) -> list[_Ratio]:
        ratios = []
        for timed in timings:
            trial = timed.trial
            case = self.case_like(timed.demand, trial.settings, timed.workload)
            if case and trial.decode_tps and trial.prompt_tps:
                decode = trial.decode_tps / case.decode_tps()
                prompt = trial.prompt_tps / case.prompt_tps()
                ratios.append(_Ratio(trial.backend, case, decode, prompt, is_marked=bool(trial.marks)))
        return ratios


def _alike(ratios: list[_Ratio], case: Case, backend: BackendName) -> list[_Ratio]:
    uses_gpus = bool(case.share.cards)
    return [ratio for ratio in ratios if ratio.backend == backend and bool(ratio.case.share.cards) == uses_gpus]


def _distance(ratio: _Ratio, case: Case) -> tuple[bool, int]:
    """Any undistorted trial is nearer than a marked one. The depth is left out, so that speed falls evenly with it."""
    changed = set(differences(ratio.case.settings, case.settings)) - {"context"}
    return ratio.is_marked, len(changed)


def _median(ratios: list[_Ratio], of_this_model: bool) -> Correction:
    decode = statistics.median(ratio.decode for ratio in ratios)
    prompt = statistics.median(ratio.prompt for ratio in ratios)
    return Correction(decode, prompt, len(ratios), of_this_model)
