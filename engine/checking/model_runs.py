"""Runs the built-in model under one set of settings, for its logits and its speed."""

import time
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import ignore
from rigtune.engine.base.settings import Settings
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.sample_text import random_tokens

_CONTEXT = 512
_COMPARED_TOKENS = 8  # as a prompt, and as many again by decoding
_TIMED_SECONDS = 1.0
_MOST_TIMED_TOKENS = 256


@dataclass(frozen=True)
class Subject:
    model: ModelFile
    topology: Topology
    ceiling_bytes_per_second: float | None

    def open(self, settings: Settings) -> Runner:
        return Runner(self.model, replace(settings, context=_CONTEXT), ignore, self.topology)


def tokens_of(runner: Runner, count: int) -> list[int]:
    return list(random_tokens(runner.plan.logits.columns, count))


def logits_of(runner: Runner) -> NDArray[np.float32]:
    tokens = tokens_of(runner, 2 * _COMPARED_TOKENS)
    sequence = runner.sequences.acquire()
    logits = [runner.evaluate(sequence, tokens[:_COMPARED_TOKENS], outputs=_COMPARED_TOKENS)]
    logits += [runner.evaluate(sequence, [token]) for token in tokens[_COMPARED_TOKENS:]]
    runner.sequences.release(sequence)
    return np.vstack(logits)


def decode_seconds(runner: Runner) -> float:
    """The median token's."""
    sequence = runner.sequences.acquire()
    seconds: list[float] = []
    for token in tokens_of(runner, _MOST_TIMED_TOKENS):
        started = time.perf_counter()
        runner.evaluate(sequence, [token])
        seconds.append(time.perf_counter() - started)
        if sum(seconds) > _TIMED_SECONDS:
            break
    runner.sequences.release(sequence)
    return float(np.median(seconds))
