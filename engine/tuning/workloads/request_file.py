"""Reads a user's own chat requests, a JSON body a line. No message here may quote the file, since messages are kept."""

import codecs
import hashlib
import os
import statistics
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rigtune.engine.base.errors import InputError, UnsupportedModelError
from rigtune.engine.base.units import format_bytes
from rigtune.engine.measuring.speeds import Traffic, Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.chat import ChatTemplate
from rigtune.engine.text.tokenizer import Tokenizer, load_tokenizer

MAX_FILE_BYTES = 64 * 2**20
_USED_REQUESTS = 16  # the last ones, which are the deepest of a conversation
_USUAL_CHARACTERS_PER_TOKEN = 4
_SAMPLE_CHARACTERS = 20_000  # that are tokenised to learn the true figure
_USUAL_ANSWER_TOKENS = 128
_SHORTEST_PROMPT_TEST = 32
_LONGEST_PROMPT_TEST = 4096


class _Part(msgspec.Struct):
    text: str = ""  # a picture has none


class _Function(msgspec.Struct):
    name: str
    arguments: Any = {}


class _Call(msgspec.Struct):
    function: _Function
    id: str = ""
    type: str = "function"


class _Message(msgspec.Struct, omit_defaults=True):
    role: str
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    name: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content)
        return self.content or ""

    @property
    def text_with_calls(self) -> str:
        return self.text + "".join(msgspec.json.encode(call.function).decode() for call in self.tool_calls or ())

    def for_template(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "content": self.text}


class _Schema(msgspec.Struct):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(msgspec.Struct, kw_only=True):
    type: str = "function"
    function: _Schema


class _Body(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    tools: list[_Tool] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None


@dataclass(frozen=True)
class Requests:
    prompts: list[str]  # as the model reads them
    workload: Workload  # of their mean shape


def read_requests(name: str, model: ModelFile) -> Requests:
    content = _content_of(name)
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    bodies = {number: _body_of(line, number, name) for number, line in enumerate(lines, 1) if line.strip()}
    if not bodies:
        raise InputError(f"The workload {name} holds no request. Write a chat request's JSON body on each line.")
    used = dict(list(bodies.items())[-_USED_REQUESTS:])
    tokenizer = None
    with suppress(UnsupportedModelError):  # llama-server has its own
        tokenizer = load_tokenizer(model)
    prompts = [_prompt_of(body, f"Line {number} of {name}", model, tokenizer) for number, body in used.items()]
    prompts = list(dict.fromkeys(prompts))

    characters_per_token = _characters_per_token(max(prompts, key=len), tokenizer)
    cached_characters, read_characters = _mean_split(prompts)
    read_tokens = max(1, round(read_characters / characters_per_token))
    traffic = Traffic(
        name="file",
        read_tokens=read_tokens,
        written_tokens=_written_tokens(list(used.values()), characters_per_token),
        path=str(Path(name).absolute()),
        digest=hashlib.sha256(msgspec.json.encode(list(used.values()))).hexdigest()[:16],
    )
    prompt_tokens = min(max(read_tokens, _SHORTEST_PROMPT_TEST), _LONGEST_PROMPT_TEST)
    depth = max(0, round(cached_characters / characters_per_token) + read_tokens - prompt_tokens)
    return Requests(prompts, Workload(prompt_tokens, depth=depth, traffic=traffic))


def _content_of(name: str) -> bytes:
    if not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on a long name)
        raise InputError(f"The workload {name[:200]} is neither chat, agent nor long, and is no file. Check the path.")
    try:
        with Path(name).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the workload {name}: {error.strerror}. Check that file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"The workload {name} is larger than {format_bytes(MAX_FILE_BYTES)}. "
            f"Keep its last {_USED_REQUESTS} lines, which are all that is used."
        )
    return content


def _body_of(line: bytes, number: int, name: str) -> _Body:
    where = f"Line {number} of {name}"
    try:
        return msgspec.json.decode(line.decode(), type=_Body)
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text. Save the file as UTF-8.") from None
    except msgspec.ValidationError as error:  # which names types and places, and no value
        raise InputError(f"{where} is not a chat request: {error}. Correct or remove it.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{where} is not JSON: {error}. Write each request on one line.") from None
    except RecursionError:
        raise InputError(f"{where} is nested too deeply. Correct or remove it.") from None


def _prompt_of(body: _Body, where: str, model: ModelFile, tokenizer: Tokenizer | None) -> str:
    template = ChatTemplate(model, tokenizer) if tokenizer else None
    if not (tokenizer and template and template.source):
        tools = msgspec.json.encode(body.tools).decode() if body.tools else ""
        turns = "".join(f"{message.role}: {message.text_with_calls}\n\n" for message in body.messages)
        return f"{tools}{turns}assistant:"
    messages = [message.for_template() for message in body.messages]
    try:
        prompt = template.render(messages, msgspec.to_builtins(body.tools or []), variables=body.chat_template_kwargs)
    except InputError:  # a template's complaint may quote the messages
        raise InputError(f"{where} is refused by the model's chat template. Check its roles and tools.") from None
    return prompt.removeprefix(tokenizer.piece_of(tokenizer.bos)) or "\n"


def _characters_per_token(prompt: str, tokenizer: Tokenizer | None) -> float:
    if not tokenizer:
        return _USUAL_CHARACTERS_PER_TOKEN
    sample = prompt[-_SAMPLE_CHARACTERS:]
    return len(sample) / max(1, len(tokenizer.encode(sample, add_bos=False)))


def _mean_split(prompts: list[str]) -> tuple[float, float]:
    """The characters of a request that an earlier one has left in the cache, and those that are new."""
    if len(prompts) == 1:
        return 0, len(prompts[0])
    later = prompts[1:]  # the first meets an empty cache only because the others before it are not used
    cached = [
        max(len(os.path.commonprefix([earlier, prompt])) for earlier in prompts[:index])  # noqa: RUF071 (of text)
        for index, prompt in enumerate(later, 1)
    ]
    return statistics.fmean(cached), statistics.fmean(map(len, later)) - statistics.fmean(cached)


def _written_tokens(bodies: list[_Body], characters_per_token: float) -> int:
    """As long as the earlier answers that the requests hold, within the requests' limit."""
    answers = {message.text_with_calls for body in bodies for message in body.messages if message.role == "assistant"}
    tokens = statistics.fmean(map(len, answers)) / characters_per_token if answers else _USUAL_ANSWER_TOKENS
    limits = [body.max_completion_tokens or body.max_tokens or 0 for body in bodies]
    if min(limits) > 0:
        tokens = min(tokens, max(limits))
    return max(1, round(tokens))
