"""Checks the engine on the CPU: its weight types, each placement, and each number of threads."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.settings import PLACEMENTS, Settings
from rigtune.engine.checking.model_runs import Subject, decode_seconds, logits_of
from rigtune.engine.checking.verdicts import Check, rate
from rigtune.engine.measuring.evidence import gather_evidence
from rigtune.engine.runtime.runner import Runner

_LEAST_LOCAL_SHARE = 0.95
_LOCAL_PLACEMENTS = ("mirror", "row-split")


def check_threads(subject: Subject) -> tuple[Check, NDArray[np.float32]]:
    """Also returns the logits of one thread, which every other run is compared with."""
    with subject.open(Settings()) as runner:
        most = len(runner.arrangement.decode)
        counts = sorted({2**power for power in range(most.bit_length())} | {most})
        logits = {}
        speeds = {}
        for count in counts:
            runner.rearrange(Settings(threads=count, context=runner.context))
            logits[count] = logits_of(runner)
            speeds[count] = 1 / decode_seconds(runner)
    differing = [count for count in counts if not np.array_equal(logits[count], logits[1])]
    verdict = f"Logits on {differing[0]} threads differ from one's." if differing else "Logits are the same to the bit."
    curve = ", ".join(f"{speed:.0f} on {count}" for count, speed in speeds.items())
    return Check.of("Threads", not differing, f"{verdict} Tokens/s by thread count: {curve}."), logits[1]


def check_placements(subject: Subject, expected: NDArray[np.float32]) -> Iterator[Check]:
    for placement in PLACEMENTS:
        title = f"Placement {placement}"
        if placement != PLACEMENTS[0] and len(subject.topology.allowed_memory_nodes) == 1:
            yield Check.of(title, "unavailable", "There is one memory node.")
            continue
        try:
            with subject.open(Settings(placement=placement)) as runner:
                yield _check_placement(title, runner, subject, expected)
        except RigtuneError as error:
            yield Check.of(title, "failed", str(error))


def _check_placement(title: str, runner: Runner, subject: Subject, expected: NDArray[np.float32]) -> Check:
    is_same = np.array_equal(logits_of(runner), expected)
    seconds = decode_seconds(runner)
    read_rate = runner.plan.active_bytes_per_token / seconds
    speed = f"{1 / seconds:.0f} tokens/s, reading {rate(read_rate)}"
    if subject.ceiling_bytes_per_second:
        speed += f", {read_rate / subject.ceiling_bytes_per_second:.0%} of the memory limit"

    pages = gather_evidence(runner).pages
    weights = pages.details.get("weights")
    local_share = weights["local_share"] if isinstance(weights, dict) else None
    must_be_local = runner.settings.placement in _LOCAL_PLACEMENTS and local_share is not None
    is_placed = not must_be_local or (local_share or 0) >= _LEAST_LOCAL_SHARE
    verdict = "Logits are the same to the bit." if is_same else "Logits differ from one thread's."
    return Check.of(title, is_same and is_placed, f"{verdict} {speed}. Pages: {pages.summary}.")
