"""Puts a prediction together: speeds, memory, upgrades, and what they are estimated from."""

import msgspec

from rigtune.engine.base.units import counted
from rigtune.engine.tuning.prediction.case import Case
from rigtune.engine.tuning.prediction.findings import Prediction
from rigtune.engine.tuning.prediction.memory import memory_of
from rigtune.engine.tuning.prediction.predictor import Predictor
from rigtune.engine.tuning.prediction.supply import remote_rates_are_measured
from rigtune.engine.tuning.prediction.upgrades import upgrades_of
from rigtune.engine.tuning.results import BackendName


def prediction_of(case: Case, fingerprint: str, predictor: Predictor, backend: BackendName | None = None) -> Prediction:
    rates = case.rates
    backend = backend or ("llama.cpp" if case.demand.unsupported_reason else "embedded")
    memory = memory_of(case.demand, case.arrangement, case.share, rates)
    found = Prediction(memory=memory, backend=backend, settings=case.settings, workload=case.workload)
    if not rates.are_known:
        found.unavailable = "This machine's rates are not measured yet. Run rigtune predict --measure."
        return found
    sequences = case.settings.sequence_count
    supply = case.decode_supply
    cost = case.decode_cost(supply)
    found.bytes_per_second = supply.bytes_per_second
    found.host_bytes_per_token = round(cost.host_bytes / sequences)
    found.expert_bytes_per_token = round(cost.expert_bytes / sequences) or None
    found.expert_hit_rate = case.share.hit_rate(case.demand) or None
    found.limit_decode_tps = sequences / cost.memory_seconds if cost.memory_seconds else None
    if case.share.layers and not all(card.bytes_per_second for card in case.share.cards):
        found.unavailable = "The driver does not give the GPU's clocks. Run rigtune predict --measure."
        return found
    found.correction = predictor.correction(case, fingerprint, backend)
    found.decode_tps = found.correction.decode * sequences / cost.seconds
    found.prompt_tps = found.correction.prompt * case.prompt_tps()
    if found.limit_decode_tps:  # trials may show that caches spare memory some reads
        found.limit_decode_tps = max(found.limit_decode_tps, found.decode_tps)
    return found


def explained(found: Prediction, case: Case) -> Prediction:
    """With its upgrades, and what it is estimated from."""
    if not found.decode_tps:
        return found
    return msgspec.structs.replace(found, upgrades=upgrades_of(case, found.decode_tps), basis=_basis(found, case))


def _basis(found: Prediction, case: Case) -> list[str]:
    rates = case.rates
    assert rates.bandwidth and rates.layer and rates.ceiling_bytes_per_second
    types = case.demand.main_types()
    used = dict.fromkeys(rates.nearest(name).weight_type for name in types)
    lines = [
        f"From the header, and this machine's measured {rates.ceiling_bytes_per_second / 1e9:.1f} GB/s of memory "
        f"and rates of {' and '.join(used)} products."
    ]
    if borrowed := [name for name in types if name not in rates.products]:
        lines.append(f"{' and '.join(borrowed)} weights are not measured, and are taken to be as fast for their size.")
    if rates.are_disturbed(types):
        lines.append("The machine was busy when it was measured, so the speeds may be far too low.")
    if case.arrangement.binds and not remote_rates_are_measured(rates.bandwidth):
        lines.append("Reads between nodes follow the firmware's distances, until rigtune bandwidth measures them.")
    if case.settings.speculation != "off":
        lines.append("Speculation is left out: its gain depends on the text. rigtune bench --text measures it.")
    if case.share.layers and not all(card.is_measured for card in case.share.cards):
        lines.append("An upper bound: a GPU is taken to run at its clocks' peak. rigtune predict --measure times it.")
    if case.share.stream_from:
        lines.append("A long prompt's experts are taken to cross PCIe at its peak rate.")
    if found.expert_hit_rate and not case.share.use.is_resident:
        lines.append("The expert cache is taken to hit as often as its share of the experts, which is the least.")
    if found.correction.trials:
        whose = "this model" if found.correction.of_this_model else "other models"
        lines.append(
            f"Corrected by {counted(found.correction.trials, f'{found.backend} trial')} of {whose} here: "
            f"decode {found.correction.decode - 1:+.0%}, prompt {found.correction.prompt - 1:+.0%}."
        )
    elif found.backend == "llama.cpp":
        lines.append("The rates are the embedded engine's. llama.cpp is usually slower: tune it once to correct this.")
    return lines
