"""What clients may ask. A field that would change the answer is honoured or refused, never ignored."""

import json
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from rigtune.engine.runtime.sampling import Sampling

MAX_BODY_BYTES = 2**23
_Stop = Annotated[str, msgspec.Meta(max_length=1000)]
_WITHOUT_EFFECT = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "prediction"),
    *("prompt_cache_retention", "cache_prompt", "id_slot", "timings_per_token", "return_progress"),
}
# Accepted at the values that ask for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "best_of": [1],
    "echo": [False],
    "suffix": [""],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "parallel_tool_calls": [True],
    "typical_p": [1],
    "mirostat": [0],
}


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, parameter: str | None = None) -> None:
        super().__init__(message)
        kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
        self.status, self.body = status, {"error": {"message": message, "type": kind, "param": parameter, "code": code}}


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class Request(msgspec.Struct, kw_only=True):
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    max_tokens: Annotated[int, msgspec.Meta(ge=-1)] = -1  # llama-server's clients send -1 for no limit
    max_completion_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    stop: _Stop | Annotated[list[_Stop], msgspec.Meta(max_length=32)] = []
    temperature: float = Sampling.temperature
    top_k: int = Sampling.top_k
    top_p: float = Sampling.top_p
    min_p: float = Sampling.min_p
    seed: int = -1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repeat_penalty: float = 1.0
    logit_bias: dict[int, Annotated[float, msgspec.Meta(ge=-100, le=100)]] = {}
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        if self.max_tokens == 0:
            raise ValueError("max_tokens must be 1 or more")

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or max(self.max_tokens, 0) or None

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop))

    def sampling(self, end_tokens: set[int]) -> Sampling:
        return Sampling(
            self.temperature,
            max(self.top_k, 0),
            self.top_p,
            self.min_p,
            None if self.seed == -1 else self.seed % 2**64,
            self.presence_penalty,
            self.frequency_penalty,
            self.repeat_penalty,
            self.logit_bias | dict.fromkeys(end_tokens if self.ignore_eos else (), float("-inf")),
        )


class Completion(Request):
    prompt: str | list[Any]


class _TextPart(msgspec.Struct):
    type: Literal["text"]
    text: str


class _Called(msgspec.Struct):
    name: str
    arguments: Any = "{}"


class _Call(msgspec.Struct):
    function: _Called
    id: str = ""
    type: Literal["function"] = "function"


class _Message(msgspec.Struct, omit_defaults=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    name: str | None = None

    def for_template(self) -> dict[str, Any]:
        text = "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        for call in self.tool_calls or ():
            with suppress(ValueError, TypeError):  # templates expect an object
                call.function.arguments = json.loads(call.function.arguments)
        message = msgspec.to_builtins(self) | {"content": text or "", "role": self.role.replace("developer", "system")}
        if not self.tool_calls:
            message.pop("tool_calls", None)
        elif self.reasoning_content and not text:
            message["thinking"] = self.reasoning_content  # gpt-oss's name for it
            del message["content"]
        return dict(message)


class _Function(msgspec.Struct):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(msgspec.Struct):
    type: Literal["function"]
    function: _Function


class Chat(Request):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: Any = "auto"
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tool_choice not in ("auto", "none"):
            raise ValueError('tool_choice must be "auto" or "none", since this server cannot force a call')
        self.tools = self.tools if self.tool_choice == "auto" else []

    def template_options(self) -> dict[str, Any]:
        given = {"tools": msgspec.to_builtins(self.tools), "reasoning_effort": self.reasoning_effort}
        return self.chat_template_kwargs | {name: value for name, value in given.items() if value}


Kind = TypeVar("Kind", bound=Request)


def parse(body: bytes, kind: type[Kind]) -> Kind:
    try:
        fields = {k: v for k, v in msgspec.json.decode(body, type=dict[str, Any]).items() if v is not None}
        for name in fields.keys() - _WITHOUT_EFFECT - set(kind.__struct_fields__):
            if fields[name] not in _NEUTRAL.get(name, []):
                message = f"This server does not support the field {name[:60]!r} as it is given. Leave it out."
                raise Refusal(HTTPStatus.BAD_REQUEST, message, "unsupported_parameter", name[:60])
        return msgspec.convert(fields, kind, str_keys=True)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"The request is malformed: {str(error)[:300]}.") from error
