"""Measures whichever of the machine's rates a prediction lacks, and remembers them."""

import time
from dataclasses import replace

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.model.layouts import LAYOUTS
from rigtune.engine.telemetry.readings import is_disturbing
from rigtune.engine.telemetry.records import Records
from rigtune.engine.telemetry.sources.cpus import OtherWork
from rigtune.engine.tuning.prediction.rates.known import Rates, more_trusted

USUAL_TYPE = "Q4_K"
_STAGE = "Measuring this machine's rates"
_CARD_STAGE = "Measuring the GPUs"
_LOOK_SECONDS = 0.2


def completed(rates: Rates, weight_types: list[str], report: Report, afresh: bool = False) -> Rates:
    """A rate from a busy machine is measured again once the machine is idle. Only measuring imports numba."""
    types = [name for name in weight_types if name in LAYOUTS] or [USUAL_TYPE]
    known = [rates.bandwidth, rates.layer, *(rates.products.get(name) for name in types)]
    is_retaking = any(each and each.is_disturbed for each in known) and _is_idle(len(rates.topology.cores))
    lacks_bandwidth, lacks_layer, *lacks_type = (
        afresh or not each or (each.is_disturbed and is_retaking) for each in known
    )
    missing_types = [name for name, is_lacking in zip(types, lacks_type, strict=True) if is_lacking]
    if not (lacks_bandwidth or lacks_layer or missing_types):
        return rates

    from rigtune.engine.telemetry.bandwidth.measurement import known_or_measured_total
    from rigtune.engine.tuning.prediction.rates.calibration import measure_layer, measure_products

    records = Records(rates.topology, report)
    if lacks_bandwidth:
        known_or_measured_total(rates.topology, report)
        rates = replace(rates, bandwidth=records.bandwidth())
    steps = len(missing_types) + 1
    try:
        for done, name in enumerate(missing_types):
            report(Progress(_STAGE, done, steps))
            products = measure_products(name, rates.topology, report)
            records.add(products)
            rates = replace(rates, products=rates.products | {name: more_trusted(rates.products.get(name), products)})
        if lacks_layer:
            report(Progress(_STAGE, steps - 1, steps))
            layer = measure_layer(types[0], rates.topology, report)
            records.add(layer)
            rates = replace(rates, layer=more_trusted(rates.layer, layer))
    except RigtuneError as error:
        report(Notice(f"This machine's rates cannot be measured. {error}"))
    report(Progress(_STAGE, steps, steps))
    return rates


def with_cards_measured(rates: Rates, report: Report, afresh: bool = False) -> Rates:
    """Only when asked for, since it loads models onto cards that may be at work."""
    cards = []
    for done, card in enumerate(rates.cards):
        if afresh or not card.is_measured:
            from rigtune.engine.tuning.prediction.rates.calibration import measure_card

            report(Progress(_CARD_STAGE, done, len(rates.cards)))
            try:
                measured = measure_card(card, USUAL_TYPE, rates.topology, report)
            except RigtuneError as error:
                report(Notice(f"The {card.name} cannot be measured. {error}"))
            else:
                Records(rates.topology, report).add(measured)
                card = measured.applied_to(card)
            report(Progress(_CARD_STAGE, done + 1, len(rates.cards)))
        cards.append(card)
    return replace(rates, cards=cards)


def _is_idle(threads: int) -> bool:
    others = OtherWork(LIVE_ROOT)
    time.sleep(_LOOK_SECONDS)
    return not is_disturbing(others.busy_cpus(), threads)
