"""The embedded engine's predictions of the text on which answers are compared."""

import numpy as np

from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.sample_text import sample_tokens
from rigtune.engine.tuning.answers import LIKELIEST, Predictions, compared_positions, compared_text


def predictions_of(runner: Runner) -> Predictions:
    positions = compared_positions(runner.context)
    tokens, _ = sample_tokens(runner.model, runner.plan.logits.columns, positions[-1], compared_text())
    sequence = runner.sequences.acquire()
    try:
        rows = runner.evaluate(sequence, tokens, outputs=len(positions))
        return {position: _likeliest(logits) for position, logits in zip(positions, rows, strict=True)}
    finally:
        runner.sequences.release(sequence)


def _likeliest(logits: np.ndarray) -> dict[str, float]:
    weights = np.exp(logits.astype(np.float64) - logits.max())
    probabilities = weights / weights.sum()
    return {str(token): float(probabilities[token]) for token in np.argsort(-probabilities)[:LIKELIEST]}
