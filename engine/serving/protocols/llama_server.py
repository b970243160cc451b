"""llama-server's own /tokenize, /detokenize and /props."""

import msgspec

from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.fields import refusing_malformed
from rigtune.engine.serving.prompts import Prompter
from rigtune.engine.serving.requests import Json

_RANDOM_SEED = 2**32 - 1


class _Tokenize(msgspec.Struct):
    content: str = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class _Detokenize(msgspec.Struct):
    tokens: list[int] = []


def tokenize(prompter: Prompter, fields: Json) -> Json:
    with refusing_malformed():
        body = msgspec.convert(fields, _Tokenize)
    tokens = prompter.tokenize(body.content, body.add_special, body.parse_special)
    if not body.with_pieces:
        return {"tokens": tokens}
    pieces = {token: _text_or_bytes(prompter.tokenizer.spelling_of(token)) for token in set(tokens)}
    return {"tokens": [{"id": token, "piece": pieces[token]} for token in tokens]}


def detokenize(prompter: Prompter, fields: Json) -> Json:
    with refusing_malformed():
        tokens = msgspec.convert(fields, _Detokenize).tokens
    distinct = set(tokens)
    prompter.check_tokens(distinct, "The tokens")
    spellings = {token: prompter.tokenizer.spelling_of(token) for token in distinct}
    return {"content": b"".join(map(spellings.__getitem__, tokens)).decode(errors="replace")}


def props(prompter: Prompter, runner: Runner) -> Json:
    sampling = prompter.defaults
    tokenizer = prompter.tokenizer
    calls_tools = prompter.template.format.calls_tools
    parameters = {
        "seed": _RANDOM_SEED,
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "repeat_penalty": sampling.repeat_penalty,
        "repeat_last_n": sampling.repeat_window,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "n_predict": -1,
        "max_tokens": -1,
    }
    return {
        "default_generation_settings": {"n_ctx": runner.context, "params": parameters},
        "total_slots": runner.settings.sequence_count,
        "model_alias": runner.model.name,
        "model_path": str(runner.model.paths[0]).encode(errors="replace").decode(),
        "modalities": {"vision": False, "video": False, "audio": False},
        "chat_template": prompter.template.source,
        "chat_template_caps": {"supports_tools": calls_tools, "supports_tool_calls": calls_tools},
        "bos_token": tokenizer.piece_of(tokenizer.bos),
        "eos_token": tokenizer.piece_of(tokenizer.eos),
        "endpoint_metrics": True,
        "endpoint_props": False,  # whether they can be changed
        "endpoint_slots": False,
        "is_sleeping": False,
    }


def _text_or_bytes(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)
