"""What clients may ask, as typed records."""

from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from rigtune.engine.base.nesting import TooDeepError, decode_json
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.serving.fields import normalise, refuse_unsupported
from rigtune.engine.serving.refusal import Refusal

_NO_LIMIT = -1
_RANDOM_SEEDS = (-1, 2**32 - 1)  # llama-server's clients send either
_Stop = Annotated[str, msgspec.Meta(max_length=1000)]
_BiasedText = Annotated[str, msgspec.Meta(max_length=1000)]
_Bias = Annotated[float, msgspec.Meta(ge=-100, le=100)]


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class LogitBias(msgspec.Struct, array_like=True):
    target: int | _BiasedText  # a token, or each token of a text
    bias: _Bias | bool = 0.0  # false bans it

    def __post_init__(self) -> None:
        if self.bias is True:
            raise ValueError("a bias must be a number, or false")


class GenerationRequest(msgspec.Struct, kw_only=True):
    """The fields that chats and completions share."""

    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    max_tokens: Annotated[int, msgspec.Meta(ge=_NO_LIMIT)] = _NO_LIMIT
    stop: _Stop | Annotated[list[_Stop], msgspec.Meta(max_length=32)] = []
    temperature: float = Sampling.temperature
    top_k: int = Sampling.top_k
    top_p: float = Sampling.top_p
    min_p: float = Sampling.min_p
    seed: int = -1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repeat_penalty: float = 1.0
    logit_bias: list[LogitBias] = []
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        if self.max_tokens == 0:
            raise ValueError("max_tokens must be 1 or more")

    @property
    def limit(self) -> int | None:
        return None if self.max_tokens == _NO_LIMIT else self.max_tokens

    @property
    def stops(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        return [stop for stop in stops if stop]

    def sampling(self, biases: dict[int, float]) -> Sampling:
        return Sampling(
            temperature=self.temperature,
            top_k=max(self.top_k, 0),
            top_p=self.top_p,
            min_p=self.min_p,
            seed=None if self.seed in _RANDOM_SEEDS else self.seed % 2**64,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repeat_penalty=self.repeat_penalty,
            biases=biases,
        )


class Completion(GenerationRequest):
    prompt: str | list[Any]


class _TextPart(msgspec.Struct):
    type: Literal["text"]
    text: str = ""


class _CalledFunction(msgspec.Struct):
    name: str
    arguments: Any = ""

    def __post_init__(self) -> None:
        """Clients send the arguments as JSON in a string, and templates expect an object."""
        if not isinstance(self.arguments, str):
            return
        try:
            decoded = decode_json(self.arguments.strip() or "{}")
        except TooDeepError:
            raise
        except ValueError:
            return  # a model wrote them so, and may see its own mistake
        self.arguments = {} if decoded is None else decoded


class _ToolCall(msgspec.Struct):
    function: _CalledFunction
    id: str = ""
    type: Literal["function"] = "function"


class _Message(msgspec.Struct, omit_defaults=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart] = ""
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] = []
    tool_call_id: str | None = None
    name: str | None = None

    def for_template(self) -> dict[str, Any]:
        message: dict[str, Any] = msgspec.to_builtins(self)
        # Always a string, even an empty one: templates such as Qwen3's use it without a check.
        message["content"] = self._text()
        if self.role == "developer":
            message["role"] = "system"
        if self.tool_calls and self.reasoning_content and not message["content"]:
            message["thinking"] = self.reasoning_content  # gpt-oss's name for it, which it refuses beside any content
        return message

    def _text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content)


class _Function(msgspec.Struct):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(msgspec.Struct, kw_only=True):
    type: Literal["function"] = "function"
    function: _Function


class Chat(GenerationRequest):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    enable_thinking: bool | None = None
    chat_template_kwargs: dict[str, Any] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tool_choice not in ("auto", "none"):
            raise ValueError('tool_choice must be "auto" or "none", since this server cannot force a call')
        if self.tool_choice == "none":
            self.tools = []

    def template_options(self) -> dict[str, Any]:
        options = dict(self.chat_template_kwargs)
        if self.tools:
            options["tools"] = msgspec.to_builtins(self.tools)
        if self.enable_thinking is not None:
            options.setdefault("enable_thinking", self.enable_thinking)
        if self.reasoning_effort == "none":  # templates know it as a switch, not as a level
            options.setdefault("enable_thinking", False)
        elif self.reasoning_effort:
            options["reasoning_effort"] = self.reasoning_effort
        return options


Kind = TypeVar("Kind", bound=GenerationRequest)


def parse(body: bytes, kind: type[Kind]) -> Kind:
    try:
        fields = normalise(msgspec.convert(decode_json(body), dict[str, Any]))
        refuse_unsupported(fields)
        return msgspec.convert(fields, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"The request is malformed: {str(error)[:300]}.") from error
