"""Records which experts a model chooses for a text."""

from dataclasses import replace

import numpy as np

from rigtune.engine.base.events import Progress, Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.expert_cache.traces import Trace
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.runner import Runner

_PASSAGE_TOKENS = 512
_BATCH = 128


def record_routing(model: ModelFile, tokens: list[int], settings: Settings, report: Report) -> Trace:
    choices = []
    with Runner(model, replace(settings, batch=_BATCH, context=_PASSAGE_TOKENS, gpu_layers="0"), report) as runner:
        assert runner.expert_cache
        sequence = runner.sequences.acquire()
        for start in range(0, len(tokens), _BATCH):
            report(Progress("Recording the routing", start, len(tokens)))
            if len(sequence.tokens) == _PASSAGE_TOKENS:
                runner.sequences.rewind(sequence, 0)
            batch = tokens[start : start + _BATCH]
            runner.evaluate(sequence, batch, outputs=len(batch))  # or the last layer would not route them all
            choices.append(runner.expert_cache.log[: len(batch)].copy())
        report(Progress("Recording the routing", len(tokens), len(tokens)))
        mixtures = runner.expert_cache.mixtures
    return Trace(np.concatenate(choices), mixtures[0].routing.experts, [mixture.layer for mixture in mixtures])
