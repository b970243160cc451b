"""The one kind of request that every protocol is read into."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import msgspec

from rigtune.engine.base.nesting import TooDeepError, decode_json
from rigtune.engine.generation.sampling import Sampling

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
ToolMode = Literal["auto", "none", "required"]
ChoiceCount = Annotated[int, msgspec.Meta(ge=1, le=16)]
AlternativeCount = Annotated[int, msgspec.Meta(ge=0, le=20)]
Stop = Annotated[str, msgspec.Meta(max_length=1000)]
Stops = Annotated[list[Stop], msgspec.Meta(max_length=32)]

_NO_LIMIT = -1
_RANDOM_SEEDS = (-1, 2**32 - 1)  # llama-server's clients send either
_BiasedText = Annotated[str, msgspec.Meta(max_length=1000)]
_Bias = Annotated[float, msgspec.Meta(ge=-100, le=100)]


class LogitBias(msgspec.Struct, array_like=True):
    target: int | _BiasedText  # a token, or each token of a text
    bias: _Bias | bool = 0.0  # false bans it

    def __post_init__(self) -> None:
        if self.bias is True:
            raise ValueError("a bias must be a number, or false")


class _Thinking(msgspec.Struct):
    """Anthropic's switch, which DeepSeek's and GLM's chat APIs have too."""

    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: int = _NO_LIMIT


class Options(msgspec.Struct, kw_only=True):
    """The fields that every protocol takes. None leaves a setting to the model's file."""

    stream: bool = False
    max_tokens: Annotated[int, msgspec.Meta(ge=_NO_LIMIT)] = _NO_LIMIT
    stop: Stop | Stops = []
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int = -1
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    logit_bias: list[LogitBias] = []
    ignore_eos: bool = False
    enable_thinking: bool | None = None
    thinking: _Thinking | bool | None = None
    reasoning_effort: str | None = None
    reasoning_budget_tokens: int = _NO_LIMIT
    chat_template_kwargs: Json = {}

    def __post_init__(self) -> None:
        if self.max_tokens == 0:
            raise ValueError("max_tokens must be 1 or more")
        if isinstance(self.thinking, _Thinking):
            self.enable_thinking = self.thinking.type != "disabled"
            self.reasoning_budget_tokens = self.thinking.budget_tokens
        elif self.thinking is not None:
            self.enable_thinking = self.thinking

    @property
    def limit(self) -> int | None:
        return None if self.max_tokens == _NO_LIMIT else self.max_tokens

    @property
    def stops(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        return [stop for stop in stops if stop]

    def sampling(self, defaults: Sampling, biases: dict[int, float], choice: int) -> Sampling:
        settings: Json = {
            "temperature": self.temperature,
            "top_k": None if self.top_k is None else max(self.top_k, 0),
            "top_p": self.top_p,
            "min_p": self.min_p,
            "seed": None if self.seed in _RANDOM_SEEDS else (self.seed + choice) % 2**64,
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "repeat_penalty": self.repeat_penalty,
            "repeat_window": self.repeat_last_n,
            "biases": {**biases, **defaults.biases},
        }
        return replace(defaults, **{name: value for name, value in settings.items() if value is not None})


@dataclass(frozen=True)
class PastCall:
    id: str
    name: str
    arguments: Any  # an object, or its JSON in a string

    def __post_init__(self) -> None:
        try:
            if isinstance(self.arguments, str):
                decode_json(self.arguments)
        except TooDeepError:
            raise
        except ValueError:
            pass  # a model wrote them so, and may see its own mistake

    def for_template(self) -> Json:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


@dataclass
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: list[PastCall] = field(default_factory=list)
    call_id: str | None = None  # that a tool's message answers
    name: str | None = None

    def for_template(self) -> Json:
        return {
            "role": self.role,
            "content": self.content,
            "reasoning_content": self.reasoning,
            "tool_calls": [call.for_template() for call in self.calls],
            "tool_call_id": self.call_id,
            "name": self.name,
        }


class Tool(msgspec.Struct):
    name: str
    description: str = ""
    parameters: Json = {}
    strict: bool = False  # its arguments must fit the parameters, even in a call that is not forced

    def for_template(self) -> Json:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


def choose_tools(tools: list[Tool], mode: ToolMode, names: list[str] | None) -> tuple[list[Tool], list[str] | None]:
    """Return the tools to show to the model, and those of which it must call one. `names` narrows the choice."""
    known = [tool.name for tool in tools]
    if not all(known):
        raise ValueError("each of the tools needs a name")
    unknown = set(names or []).difference(known)
    if unknown:
        raise ValueError(f"tool_choice names {min(unknown)!r}, which is not among the tools")
    chosen = known if names is None else names
    if mode == "required":
        if not chosen:
            raise ValueError("tool_choice asks for a call, and there is no tool to call")
        return tools, chosen  # all stay in the prompt, so that its beginning is still in the cache
    return [tool for tool in tools if mode == "auto" and tool.name in chosen], None


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    forced_tools: list[str] | None = None  # the answer must call one of these
    parallel_calls: bool = True
    continues: bool = False  # the last message is the answer's beginning

    @property
    def prefill(self) -> str:
        return self.messages[-1].content if self.continues else ""

    @property
    def schemas(self) -> dict[str, Json]:
        return {tool.name: tool.parameters for tool in self.tools}


@dataclass(frozen=True)
class Request:
    options: Options
    prompt: Conversation | str | list[Any]
    schema: Json | None = None  # that the answer must fit
    schema_field: str = "response_format"  # its name in the protocol
    choices: int = 1
    top_logprobs: int | None = None
