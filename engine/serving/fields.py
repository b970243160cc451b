"""Brings the fields that different clients send to one form, and refuses those that cannot be honoured.

Clients are written for many servers, so a field that is not known here passes. A field that is known to change the
answer is honoured or refused, never ignored.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import msgspec

from rigtune.engine.base.nesting import decode_json
from rigtune.engine.generation.sampling import is_our_order
from rigtune.engine.serving.refusal import Refusal, Unsupported

Fields = dict[str, Any]
Tests = dict[str, Callable[[Any], bool]]  # for each unsupported field, whether a value of it asks for nothing

# Within these, null is a value.
_SCHEMAS_AND_ARGUMENTS = {"parameters", "input_schema", "schema", "json_schema", "arguments", "input"}

# Every name of a field. Where several are given the first counts, and the order of the limits is llama-server's.
_ALIASES = {
    "max_tokens": (
        "n_predict",
        "max_completion_tokens",
        "max_output_tokens",
        "max_tokens",
        "max_new_tokens",
        "num_predict",
    ),
    "repeat_penalty": ("repeat_penalty", "repetition_penalty"),
    "enable_thinking": ("enable_thinking", "think", "reasoning.enabled"),
    "reasoning_effort": ("reasoning_effort", "reasoning.effort"),
    "reasoning_budget_tokens": ("reasoning_budget_tokens", "thinking_budget_tokens", "reasoning.max_tokens"),
    "n": ("n", "n_cmpl"),
}


def one_of(*neutral_values: Any) -> Callable[[Any], bool]:
    return lambda value: value in neutral_values


def is_empty(value: Any) -> bool:
    return not value


def _is_not_positive(value: Any) -> bool:
    return isinstance(value, int | float) and value <= 0


def _is_negative(value: Any) -> bool:
    return isinstance(value, int | float) and value < 0


def never(value: Any) -> bool:
    return False


def _is_our_sampler_order(samplers: Any) -> bool:
    return isinstance(samplers, str | list) and is_our_order(samplers)


# What no protocol can do here. A sampler's other parameters, such as
# mirostat_tau, have no effect while it is off, and so are not listed.
_UNSUPPORTED: Tests = {
    # Other outputs
    "best_of": one_of(1),
    "use_beam_search": is_empty,
    "echo": is_empty,
    "prompt_logprobs": is_empty,
    "modalities": one_of(["text"]),
    "audio": never,
    # Constraints
    "grammar": is_empty,
    "format": is_empty,
    "structured_outputs": is_empty,
    "guided_json": never,
    "guided_regex": is_empty,
    "guided_choice": is_empty,
    "guided_grammar": is_empty,
    "allowed_token_ids": is_empty,
    "bad_words": is_empty,
    "banned_strings": is_empty,
    # Samplers
    "samplers": _is_our_sampler_order,
    "typical_p": one_of(1),
    "tfs_z": one_of(1),
    "top_a": is_empty,
    "top_n_sigma": _is_not_positive,
    "xtc_probability": _is_not_positive,
    "dynatemp_range": _is_not_positive,
    "smoothing_factor": is_empty,
    "dry_multiplier": is_empty,
    "mirostat": is_empty,
    "adaptive_target": _is_negative,
    "min_keep": one_of(0, 1),
    # Where an answer ends
    "min_tokens": is_empty,
    "stop_token_ids": is_empty,
    "include_stop_str_in_output": is_empty,
    "n_indent": is_empty,
    "t_max_predict_ms": _is_not_positive,
    # Reasoning
    "reasoning_format": one_of("auto", "deepseek"),
    "verbosity": one_of("medium"),
    # The prompt and the model
    "suffix": is_empty,
    "chat_template": is_empty,
    "documents": is_empty,
    "truncate_prompt_tokens": is_empty,
    "functions": is_empty,
    "function_call": one_of("auto", "none"),
    "web_search_options": never,
    "lora": is_empty,
}


def read_fields(body: bytes) -> Fields:
    """Return the fields under this server's names, without nulls, and with whole numbers as integers."""
    with refusing_malformed():
        fields = _without_nulls(msgspec.convert(decode_json(body), Fields))
    for holder in ("options", "extra_params"):  # where the clients of Ollama and llama-server put other settings
        if isinstance(fields.get(holder), dict):
            fields = fields[holder] | fields
    for name, aliases in _ALIASES.items():
        given = [value for alias in aliases if (value := _find(fields, alias)) is not None]
        if given:
            fields[name] = given[0]
    if isinstance(fields.get("logit_bias"), dict):
        fields["logit_bias"] = [[_token_or_text(key), bias] for key, bias in fields["logit_bias"].items()]
    return {name: _with_integers(value) for name, value in fields.items()}


def refuse_unsupported(fields: Fields, tests: Tests = _UNSUPPORTED) -> None:
    for name, is_neutral in tests.items():
        value = _find(fields, name)
        if value is not None and not is_neutral(value):
            raise Unsupported(name)


@contextmanager
def refusing_malformed() -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"The request is malformed: {str(error)[:300]}.") from error


def _find(fields: Fields, path: str) -> Any:
    """A dot in the path steps into an object."""
    value: Any = fields
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _without_nulls(value: Any, name: str = "") -> Any:
    """Many clients write null for whatever is unset. `name` is the key under which the value stands."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    if not isinstance(value, dict) or name in _SCHEMAS_AND_ARGUMENTS:
        return value
    return {key: _without_nulls(item, key) for key, item in value.items() if item is not None}


def _with_integers(value: Any) -> Any:
    """JSON has one kind of number, so 40.0 is as good a count or token as 40."""
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _token_or_text(key: str) -> int | str:
    try:
        return int(key)
    except ValueError:
        return key
