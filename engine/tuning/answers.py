"""Measures what a setting does to answers: two sets of settings read one real text, and predict its next tokens."""

import math
import statistics

from rigtune.engine.text.sample_text import CHARACTERS_PER_TOKEN, prompt_text
from rigtune.engine.tuning.llama.findings import AnswerChange

Predictions = dict[int, dict[str, float]]  # by position, the probabilities of the likeliest tokens

LIKELIEST = 100
_TEXT_TOKENS = 768
_COMPARED_TOKENS = 256  # the last ones, since a cache's errors grow with its length
_LEAST_PROBABILITY = 1e-7  # that sums of float32 can tell from none


def compared_text() -> str:
    return prompt_text(0, True, CHARACTERS_PER_TOKEN * _TEXT_TOKENS)


def compared_positions(context: int) -> range:
    """Each is the count of the text's tokens from which the next is predicted."""
    count = min(_TEXT_TOKENS, context - 2)
    return range(max(count // 2, count - _COMPARED_TOKENS), count)


def compare(changes: str, baseline: Predictions, other: Predictions) -> AnswerChange:
    positions = [position for position in baseline if baseline[position] and other.get(position)]
    if not positions:
        return AnswerChange(changes=changes, unavailable="no predictions of text could be read.")
    pairs = [(baseline[position], other[position]) for position in positions]
    return AnswerChange(
        changes=changes,
        tokens=len(pairs),
        kl_divergence=statistics.fmean(_kl_divergence(first, second) for first, second in pairs),
        same_top_share=statistics.fmean(_likeliest(first) == _likeliest(second) for first, second in pairs),
        method=f"over the {LIKELIEST} likeliest at each",
    )


def _kl_divergence(first: dict[str, float], second: dict[str, float]) -> float:
    """The tokens that either leaves out count as one, so this is a lower bound."""
    pairs = [(first[token], second[token]) for token in first if token in second]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    terms = (p * math.log(p / max(q, _LEAST_PROBABILITY)) for p, q in pairs if p > _LEAST_PROBABILITY)
    return max(0.0, sum(terms))


def _likeliest(probabilities: dict[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)
