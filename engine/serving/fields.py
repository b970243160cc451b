"""Brings the fields that different clients send to one form, and refuses those that cannot be honoured.

Clients are written for many servers, so a field that is not known here passes. A field that is known to change the
answer is honoured or refused, never ignored.
"""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from rigtune.engine.serving.refusal import Refusal

Fields = dict[str, Any]

# Every name of a field. Where several are given the first counts, and the order of the limits is llama-server's.
_ALIASES = {
    "max_tokens": ("n_predict", "max_completion_tokens", "max_tokens", "max_new_tokens", "num_predict"),
    "repeat_penalty": ("repeat_penalty", "repetition_penalty"),
    "enable_thinking": ("enable_thinking", "think"),
}


def _one_of(*neutral_values: Any) -> Callable[[Any], bool]:
    return lambda value: value in neutral_values


def _is_empty(value: Any) -> bool:
    return not value


def _is_not_positive(value: Any) -> bool:
    return isinstance(value, int | float) and value <= 0


def _is_negative(value: Any) -> bool:
    return isinstance(value, int | float) and value < 0


def _never(value: Any) -> bool:
    return False


# The samplers that this server has, in its order, by llama-server's names and letters.
_SAMPLER_LETTERS = {"penalties": "e", "top_k": "k", "top_p": "p", "min_p": "m", "temperature": "t"}


def _is_our_sampler_order(samplers: Any) -> bool:
    """The other samplers may stand anywhere, since their own fields have to switch them off."""
    if not isinstance(samplers, str | list):
        return False
    ours = list(_SAMPLER_LETTERS.values() if isinstance(samplers, str) else _SAMPLER_LETTERS)
    return [sampler for sampler in samplers if sampler in ours] == ours


# What this server cannot do, with a test for the values that ask for nothing. A sampler's other parameters, such as
# mirostat_tau, have no effect while it is off, and so are not listed.
_UNSUPPORTED: dict[str, Callable[[Any], bool]] = {
    # More than one text
    "n": _one_of(1),
    "n_cmpl": _one_of(1),
    "best_of": _one_of(1),
    "use_beam_search": _is_empty,
    "echo": _is_empty,
    "logprobs": _is_empty,
    "top_logprobs": _is_empty,
    "prompt_logprobs": _is_empty,
    "n_probs": _is_empty,
    "modalities": _one_of(["text"]),
    "audio": _never,
    # Constraints
    "response_format": _one_of({"type": "text"}, {}),
    "json_schema": _never,  # an empty one asks for any object
    "grammar": _is_empty,
    "format": _is_empty,
    "structured_outputs": _is_empty,
    "guided_json": _never,
    "guided_regex": _is_empty,
    "guided_choice": _is_empty,
    "guided_grammar": _is_empty,
    "allowed_token_ids": _is_empty,
    "bad_words": _is_empty,
    "banned_strings": _is_empty,
    # Samplers
    "samplers": _is_our_sampler_order,
    "typical_p": _one_of(1),
    "tfs_z": _one_of(1),
    "top_a": _is_empty,
    "top_n_sigma": _is_not_positive,
    "xtc_probability": _is_not_positive,
    "dynatemp_range": _is_not_positive,
    "smoothing_factor": _is_empty,
    "dry_multiplier": _is_empty,
    "mirostat": _is_empty,
    "adaptive_target": _is_negative,
    "min_keep": _one_of(0, 1),
    # Where an answer ends
    "min_tokens": _is_empty,
    "stop_token_ids": _is_empty,
    "include_stop_str_in_output": _is_empty,
    "n_indent": _is_empty,
    "t_max_predict_ms": _is_not_positive,
    # Reasoning
    "reasoning": _one_of({}, {"enabled": True}),
    "reasoning_format": _one_of("auto", "deepseek"),
    "reasoning_budget_tokens": _is_negative,
    "thinking_budget_tokens": _is_negative,
    "verbosity": _one_of("medium"),
    # The prompt and the model
    "suffix": _is_empty,
    "add_generation_prompt": _one_of(True),
    "continue_final_message": _is_empty,
    "chat_template": _is_empty,
    "documents": _is_empty,
    "truncate_prompt_tokens": _is_empty,
    "functions": _is_empty,
    "function_call": _one_of("auto", "none"),
    "web_search_options": _never,
    "lora": _is_empty,
}
_NO_PENALTY = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_PENALTY_WINDOW_TOKENS = 64


def normalise(body: Fields) -> Fields:
    """Return the fields under this server's names, without nulls, and with whole numbers as integers."""
    fields = _without_nulls(body)
    if isinstance(fields.get("options"), dict):  # where Ollama's clients put the sampling settings
        fields = fields["options"] | fields
    for name, aliases in _ALIASES.items():
        given = [fields[alias] for alias in aliases if alias in fields]
        if given:
            fields[name] = given[0]
    if isinstance(fields.get("logit_bias"), dict):
        fields["logit_bias"] = [[_token_or_text(key), bias] for key, bias in fields["logit_bias"].items()]
    return {name: _with_integers(value) for name, value in fields.items()}


def refuse_unsupported(fields: Fields) -> None:
    for name, is_neutral in _UNSUPPORTED.items():
        if name in fields and not is_neutral(fields[name]):
            raise _unsupported(name)
    penalised = any(fields.get(name, neutral) != neutral for name, neutral in _NO_PENALTY.items())
    if penalised and fields.get("repeat_last_n", _PENALTY_WINDOW_TOKENS) != _PENALTY_WINDOW_TOKENS:
        raise _unsupported("repeat_last_n")


def _unsupported(name: str) -> Refusal:
    message = f"This server does not support the field {name!r} as it is given. Leave it out."
    return Refusal(HTTPStatus.BAD_REQUEST, message, "unsupported_parameter", name)


def _without_nulls(value: Any, name: str = "") -> Any:
    """Many clients write null for whatever is unset. `name` is the key under which the value stands."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    if not isinstance(value, dict):
        return value
    present = {key: item for key, item in value.items() if item is not None}
    if name == "function":  # within its schema or arguments, null is a value
        return present
    return {key: _without_nulls(item, key) for key, item in present.items()}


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
