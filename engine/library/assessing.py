"""Gives a model its fit, and its measured or predicted speed on this machine."""

from contextlib import suppress
from dataclasses import replace

import msgspec

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import counted
from rigtune.engine.library.entries import Entry, Measured
from rigtune.engine.library.summaries import Summary
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.prediction.case import Case
from rigtune.engine.tuning.prediction.demand import Demand
from rigtune.engine.tuning.prediction.gpu_share import filling
from rigtune.engine.tuning.prediction.prediction import explained, prediction_of
from rigtune.engine.tuning.prediction.predictor import Predictor
from rigtune.engine.tuning.prediction.rates.known import Rates
from rigtune.engine.tuning.prediction.trials import Trials, demand_on_disk
from rigtune.engine.tuning.results import SETTINGS_OF, Outcome, placement_label
from rigtune.engine.tuning.store.profile import ModelIdentity, read_profile, saved_profile_path


class Assessor:
    def __init__(self, rates: Rates, context: int | None, known: list[Summary], report: Report) -> None:
        """The `known` summaries spare it reading the headers of models that were tuned."""
        self._rates = rates
        self._context = context
        self._machine = rates.topology.fingerprint
        self._demands = {summary.fingerprint: summary.demand for summary in known}
        trials = Trials(rates.topology, report, self._demand_of)
        confirmed = [tuning for tuning in trials.tunings if tuning.outcome.verdict != "provisional"]
        self._tunings = {tuning.model.fingerprint: tuning for tuning in reversed(confirmed)}
        self._predictor = Predictor(rates, trials, every_trial=False)

    def assessed(self, entry: Entry, summary: Summary) -> Entry:
        entry = msgspec.structs.replace(
            entry,
            quant=entry.quant or summary.quant,
            architecture=summary.architecture,
            tensor_bytes=summary.tensor_bytes,
            synthetic=summary.synthetic,
            shape=summary.shape,
        )
        if not summary.demand:
            installed_bytes = sum(node.memory_bytes or 0 for node in self._rates.topology.host_nodes)
            entry.fits = summary.tensor_bytes <= installed_bytes
            entry.unavailable = "It has no layers of a language model."
            return entry
        outcome, run = self._latest_tuning(summary.fingerprint)
        case = self._case(summary.demand, outcome)
        backend = outcome.best.backend if outcome else None
        entry.prediction = explained(prediction_of(case, summary.fingerprint, self._predictor, backend), case)
        entry.unavailable = entry.prediction.unavailable
        entry.unsupported_reason = summary.demand.unsupported_reason
        entry.fits = entry.prediction.memory.fits
        entry.tuned = outcome is not None
        entry.measured = _measured(outcome, run) if outcome else None
        return entry

    def _case(self, demand: Demand, outcome: Outcome | None) -> Case:
        """With the tuned settings, or else those that tuning usually finds: every node, and all that GPUs can hold."""
        workload = Workload()
        context = self._context and max(workload.context, min(self._context, demand.trained_context or self._context))
        if outcome:
            tuned = replace(outcome.best.settings, context=context)
            if case := self._predictor.case_like(demand, tuned, workload):
                return case
        placement = "interleave" if demand.unsupported_reason else "row-split"  # llama.cpp has no row split
        usual = Settings(placement=placement, context=context)
        return self._predictor.case(demand, filling(usual) if self._rates.cards else usual, workload)

    def _latest_tuning(self, fingerprint: str) -> tuple[Outcome | None, int | None]:
        """A saved profile counts too, whose run may have been deleted from the history."""
        if tuning := self._tunings.get(fingerprint):
            return tuning.outcome, tuning.run
        for backend in SETTINGS_OF:
            path = saved_profile_path(fingerprint, self._machine, backend)
            if path.exists():
                with suppress(InputError):
                    return read_profile(path).measurements, None
        return None, None

    def _demand_of(self, identity: ModelIdentity) -> Demand | None:
        return self._demands.get(identity.fingerprint) or demand_on_disk(identity)


def _measured(outcome: Outcome, run: int | None) -> Measured:
    best = outcome.best
    threads = best.settings.threads
    return Measured(
        decode_tps=best.decode_tps,
        prompt_tps=best.prompt_tps,
        gain=outcome.gain if outcome.verdict == "faster" else None,
        depth=outcome.workload.depth,
        backend=best.backend,
        settings=placement_label(best.settings) + (f", {counted(threads, 'thread')}" if threads else ""),
        run=run,
    )
