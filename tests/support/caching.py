"""Runs that fill the expert cache."""

import numpy as np

from rigtune import Settings
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from support.models import some_tokens

TOKENS = some_tokens(60)


def open_runner(path, **settings):
    return Runner(open_model(path), Settings(context=256, **settings))


def decode(runner, sequence, tokens):
    """So small a model would outrun its uploads, so it lets them end now and then."""
    logits = []
    for count, token in enumerate(tokens):
        logits.append(runner.evaluate(sequence, [token]))
        if count % 2:
            runner.expert_cache.settle()
    return np.vstack(logits)


def logits_of(runner):
    """Decode, so that the cache fills, and then read a prompt with it full."""
    sequence = runner.sequences.acquire()
    logits = [decode(runner, sequence, TOKENS[:45]), runner.evaluate(sequence, TOKENS[45:], outputs=9)]
    runner.sequences.release(sequence)
    return np.vstack(logits)


def typical_error(got, expected):
    """The median, since a rounding can flip a near tie between experts."""
    assert np.isfinite(got).all()
    return np.median(np.sum((got - expected) ** 2, 1) / np.sum(expected**2, 1))
