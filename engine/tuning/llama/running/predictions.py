"""Reads a server's predictions of the text on which answers are compared."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rigtune.engine.tuning.answers import LIKELIEST, Predictions, compared_positions, compared_text
from rigtune.engine.tuning.llama.running.server import GarbledOutputError

Post = Callable[[str, dict[str, Any]], Any]

# Some builds give probabilities only after sampling, so it must leave them as they are.
_PLAIN_SAMPLING = {"samplers": ["temperature"], "temperature": 1.0, "repeat_penalty": 1.0, "mirostat": 0, "seed": 1}


def predictions_of(post: Post, context: int) -> Predictions:
    """It costs one decoded token for each position, since each request goes on from the last."""
    tokens = post("/tokenize", {"content": compared_text(), "add_special": True})["tokens"]
    predictions = {}
    for position in compared_positions(context):
        request = {"prompt": tokens[:position], "n_predict": 1, "n_probs": LIKELIEST, "id_slot": 0}
        with suppress(GarbledOutputError):
            answer = post("/completion", request | _PLAIN_SAMPLING | {"cache_prompt": True})
            for token in answer.get("completion_probabilities", [])[:1]:  # none, if it drew a part of a character
                predictions[position] = _probabilities(token)
    return predictions


def _probabilities(token: dict[str, Any]) -> dict[str, float]:
    """By the text of each token, since some builds give no ids."""
    probabilities: dict[str, float] = defaultdict(float)
    for entry in token.get("top_logprobs", []):
        probabilities[entry["token"]] += math.exp(entry["logprob"])
    for entry in token.get("probs", []):
        probabilities[entry["tok_str"]] += entry["prob"]
    return probabilities
