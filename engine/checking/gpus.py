"""Checks each GPU's kernels against the CPU's, and then the built-in model in each way of using the GPUs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import NotEnoughMemoryError, RigtuneError
from rigtune.engine.base.events import ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.checking.gpu_limits import Limits
from rigtune.engine.checking.model_runs import Subject, decode_seconds, logits_of, tokens_of
from rigtune.engine.checking.verdicts import Check, rate
from rigtune.engine.cuda.cards import Card
from rigtune.engine.expert_cache.banks import expert_bytes
from rigtune.engine.runtime.probes.catalogue import all_probes
from rigtune.engine.runtime.probes.trust import Trust
from rigtune.engine.runtime.runner import Runner

# Of the median token. Through many layers, a last bit can change an activation's 8-bit code, or a choice of expert.
_TOLERANCE = 1e-3
_STREAMED_TOKENS = 64  # few, so that the link is the limit
Timing = Callable[[Runner], str]


def check_kernels(subject: Subject, card: Card) -> Iterator[Check]:
    trust = Trust(card, lambda plan, settings: Runner(subject.model, settings, ignore, subject.topology, plan=plan))
    for probe in all_probes():
        title = f"GPU {card.index}: {probe.name}"
        try:
            error = trust.error_of(probe)
        except RigtuneError as failure:
            yield Check.of(title, "failed", str(failure))
        else:
            evidence = f"Error against the CPU {error:.1e}, of {probe.tolerance:.0e} allowed."
            yield Check.of(title, error <= probe.tolerance, evidence)


def check_model(subject: Subject, limits: Limits | None, expected: NDArray[np.float32]) -> Iterator[Check]:
    """`limits` are those of the first GPU."""
    hybrid = Settings(gpu_layers="all", stream_from="off")
    ways: dict[str, tuple[Settings, Timing]] = {
        "wholly on the GPUs": (replace(hybrid, expert_cache="100%"), _time_decode),
        "with experts on the CPU": (hybrid, lambda runner: _time_hybrid(runner, subject)),
        "with cached experts": (replace(hybrid, expert_cache="25%"), _time_cached),
        "with half of its layers on the GPUs": (replace(hybrid, gpu_layers="6"), _time_decode),
        "with streamed experts": (replace(hybrid, stream_from="2"), lambda runner: _time_streaming(runner, limits)),
    }
    for way, (settings, timing) in ways.items():
        yield _check_way(f"The model {way}", subject, settings, timing, expected)


def _check_way(
    title: str, subject: Subject, settings: Settings, timing: Timing, expected: NDArray[np.float32]
) -> Check:
    try:
        with subject.open(settings) as runner:
            speed = timing(runner)  # first, so that a cache is warm for the comparison
            found = logits_of(runner)
    except NotEnoughMemoryError as error:
        return Check.of(title, "unavailable", str(error))
    except RigtuneError as error:
        return Check.of(title, "failed", str(error))
    error_share = float(np.median(np.sum((found - expected) ** 2, axis=1) / np.sum(expected**2, axis=1)))
    evidence = f"Error against the CPU {error_share:.1e}, of {_TOLERANCE:.0e} allowed. {speed}"
    return Check.of(title, bool(np.isfinite(found).all()) and error_share <= _TOLERANCE, evidence)


def _time_decode(runner: Runner) -> str:
    return f"{1 / decode_seconds(runner):.0f} tokens/s."


def _time_cached(runner: Runner) -> str:
    assert runner.expert_cache
    speed = _time_decode(runner)
    runner.expert_cache.settle()
    return f"{speed} {runner.expert_cache.policy.uploads} experts were uploaded."


def _time_hybrid(runner: Runner, subject: Subject) -> str:
    seconds = decode_seconds(runner)
    if not subject.ceiling_bytes_per_second:
        return f"{1 / seconds:.0f} tokens/s."
    mixtures = runner.layout.mixtures
    read_bytes = sum(mixture.slot_bytes * mixture.routing.used for mixture in mixtures)
    reading_seconds = read_bytes / subject.ceiling_bytes_per_second
    rest_us = (seconds - reading_seconds) / len(mixtures) * 1e6
    return (
        f"{1 / seconds:.0f} tokens/s: {seconds / reading_seconds:.2f} times the time that reading its experts takes at "
        f"the memory limit, which is {rest_us:.0f} us more for each layer."
    )


def _time_streaming(runner: Runner, limits: Limits | None) -> str:
    tokens = tokens_of(runner, _STREAMED_TOKENS)
    seconds = []
    for _ in range(2):  # the first warms up
        sequence = runner.sequences.acquire()
        started = time.perf_counter()
        runner.evaluate(sequence, tokens)
        seconds.append(time.perf_counter() - started)
        runner.sequences.release(sequence)
    streamed = expert_bytes(runner.layout.mixtures) / seconds[-1]
    share = f", {streamed / limits.link_bytes_per_second:.0%} of the link's" if limits else ""
    return f"A prompt of {_STREAMED_TOKENS} tokens streams {rate(streamed)}{share}."
