"""How a model's file says that it should be sampled."""

import math
from dataclasses import replace
from typing import Any

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.generation.sampling import Sampling, is_our_order
from rigtune.engine.model.file import ModelFile

_PREFIX = "general.sampling."
_SUPPRESSED_KEY = "tokenizer.ggml.suppress_tokens"
# The file's name for each setting, then Rigtune's, and its type.
_SETTINGS = (
    ("temp", "temperature", float),
    ("top_k", "top_k", int),
    ("top_p", "top_p", float),
    ("min_p", "min_p", float),
    ("penalty_repeat", "repeat_penalty", float),
    ("penalty_last_n", "repeat_window", int),
)


def default_sampling(model: ModelFile, vocabulary: int, report: Report) -> Sampling:
    """Its biases ban the tokens that the file suppresses."""
    suppressed = model.array(_SUPPRESSED_KEY, int) if _SUPPRESSED_KEY in model.metadata else []
    sampling = Sampling(biases={token: -math.inf for token in suppressed if 0 <= token < vocabulary})
    for key, name, kind in _SETTINGS:
        if _PREFIX + key not in model.metadata:
            continue
        try:
            value: Any = kind(round(model.get(_PREFIX + key, float), 6))  # float32 holds 0.6 as 0.60000002
            if name == "top_k":
                value = max(value, 0)
            sampling = replace(sampling, **{name: value})
        except (InputError, ValueError, OverflowError):
            report(Notice(f"The model's {_PREFIX}{key} is not a valid setting, and is left out."))
    for key in _unsupported_keys(model):
        report(Notice(f"The model's {_PREFIX}{key} asks for sampling that Rigtune lacks, and is left out."))
    return sampling


def _unsupported_keys(model: ModelFile) -> list[str]:
    keys = [key for key in ("xtc_probability", "mirostat") if model.metadata.get(_PREFIX + key)]
    sequence = model.metadata.get(_PREFIX + "sequence")
    if isinstance(sequence, str) and sequence and not is_our_order(sequence.split(";")):
        keys.append("sequence")
    return keys
