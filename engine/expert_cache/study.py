"""Works out from a trace what caches of several sizes would buy."""

import time

import numpy as np

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Notice, Progress, Report
from rigtune.engine.cuda.cards import choose_cards
from rigtune.engine.cuda.device import Device
from rigtune.engine.expert_cache import banks
from rigtune.engine.expert_cache.hit_curve import Point, Study
from rigtune.engine.expert_cache.replay import Replay
from rigtune.engine.expert_cache.traces import Trace
from rigtune.engine.model.layouts import repacked_bytes
from rigtune.engine.plan.forward_pass import Plan, experts_read
from rigtune.engine.runtime.memory.regions import Region

_PROBE_BYTES = 2**26
_UPLOAD_PASSES = 3  # over host memory: an expert is read, written to pinned memory, and read by the GPU


def study(trace: Trace, fractions: list[float], plan: Plan | None, source: str, report: Report) -> Study:
    tokens, layers, used = trace.choices.shape
    mixtures = banks.require_mixtures(plan) if plan else []
    if mixtures:
        routing = mixtures[0].routing
        if (layers, used) != (len(mixtures), routing.used) or trace.experts > routing.experts:
            raise InputError(
                f"The trace has {layers} layers that use {used} of {trace.experts} experts, and the model "
                f"{len(mixtures)} that use {routing.used} of {routing.experts}. Leave out the model, or give its own."
            )
        trace = Trace(trace.choices, routing.experts, [mixture.layer for mixture in mixtures])
    replay = Replay(trace)
    curve: list[Point] = []
    total = layers * trace.experts
    sizes = {fraction: slots for fraction in fractions if (slots := int(fraction * total + 1e-9))}
    for fraction in (fraction for fraction in fractions if fraction not in sizes):
        too_small = f"A fraction of {fraction:g} is less than one of {total} experts."
        if not sizes:
            raise InputError(f"{too_small} Raise it.")
        report(Notice(f"{too_small} It is left out."))
    for fraction, slots in sizes.items():
        report(Progress("Replaying", len(curve), len(fractions)))
        divided = banks.divide(mixtures, f"{100 * fraction:f}%") if mixtures else [banks.Bank([*range(layers)], slots)]
        point = replay.point(fraction, divided)
        point.size_bytes = sum(bank.size_bytes for bank in divided) if mixtures else None
        curve.append(point)
    report(Progress("Replaying", len(fractions), len(fractions)))
    counts = [np.bincount(layer.ravel(), minlength=trace.experts) for layer in trace.choices.swapaxes(0, 1)]
    use = (np.array(counts) / tokens).round(4).tolist()
    return Study(source=source, tokens=tokens, curve=curve, layers=trace.layers, use=use)


def add_estimates(found: Study, plan: Plan | None) -> None:
    """Decoding is taken to be bound by host memory, and the GPU to finish while the CPU works on the misses."""
    if not (host := found.host_bytes_per_second):
        return
    if found.pcie_bytes_per_second:
        found.estimated_break_even = max(0.0, 1 - found.pcie_bytes_per_second / host)
    if plan:
        token_bytes = sum(repacked_bytes(m) // m.experts * experts_read(op, m) for op, m in plan.products())
        slot_bytes = [mixture.slot_bytes for mixture in banks.mixtures_of(plan)]
        used = banks.mixtures_of(plan)[0].routing.used
        found.estimated_uncached_tps = host / token_bytes
        for point in found.curve:
            upload_bytes = _UPLOAD_PASSES * point.uploads_per_token * sum(slot_bytes) / len(slot_bytes)
            point.estimated_decode_tps = host / (token_bytes - point.hit_rate * used * sum(slot_bytes) + upload_bytes)


def measure_pcie() -> float | None:
    """Bytes a second from pinned memory to the first GPU, if there is one."""
    pinned = Region(_PROBE_BYTES, huge_pages=True)
    seconds = []
    try:
        with Device(choose_cards(None)[0]) as device:
            device.pin(pinned.address, _PROBE_BYTES)
            target = device.allocate(_PROBE_BYTES)
            stream = device.stream()
            for _ in range(5):
                started = time.perf_counter()
                stream.upload(target, pinned.address, _PROBE_BYTES)
                stream.finish()
                seconds.append(time.perf_counter() - started)
    except RigtuneError:
        return None
    return _PROBE_BYTES / min(seconds)
