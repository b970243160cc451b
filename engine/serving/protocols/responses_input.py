"""Reads a request to /v1/responses, whose conversation is a flat list of items."""

from typing import Annotated, Any, Literal

import msgspec

from rigtune.engine.serving.fields import Tests, is_empty, never, one_of, refuse_unsupported
from rigtune.engine.serving.protocols.openai import TextFormat
from rigtune.engine.serving.refusal import Unsupported
from rigtune.engine.serving.requests import (
    AlternativeCount,
    Conversation,
    Json,
    Message,
    Options,
    PastCall,
    Request,
    Tool,
    ToolMode,
    choose_tools,
)

# The namespace and the name of each tool that has both, by the one name that the model sees.
Namespaced = dict[str, tuple[str, str]]

_UNSUPPORTED: Tests = {
    "previous_response_id": is_empty,
    "conversation": is_empty,
    "prompt": never,
    "background": is_empty,
    "context_management": is_empty,
    "text.verbosity": one_of("medium"),
    "reasoning.mode": one_of("standard"),
    "n": one_of(1),
    "response_format": is_empty,
    "json_schema": never,
}


class _Part(msgspec.Struct):
    type: Literal["input_text", "output_text", "text", "reasoning_text", "summary_text", "refusal"]
    text: str = ""
    refusal: str = ""


class _Item(msgspec.Struct):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    status: str = "completed"
    content: str | list[_Part] = ""
    summary: list[_Part] = []
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: Any = ""
    output: str | list[_Part] = ""

    def __post_init__(self) -> None:
        if self.type == "message" and not self.role:
            raise ValueError("a message needs a role")


class _Tool(msgspec.Struct):
    type: str = "function"
    name: str = ""
    description: str = ""
    parameters: Json = {}
    strict: bool = False
    namespace: str = ""  # of a tool that is chosen
    tools: "list[_Tool]" = []  # of a namespace
    external_web_access: bool = True


class _ToolChoice(_Tool):
    mode: ToolMode = "required"


class _Text(msgspec.Struct):
    format: TextFormat = msgspec.field(default_factory=TextFormat)


class _Body(Options, kw_only=True):
    input: str | Annotated[list[_Item], msgspec.Meta(min_length=1)]
    instructions: str = ""
    tools: list[_Tool] = []
    tool_choice: ToolMode | _ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: _Text = msgspec.field(default_factory=_Text)
    include: list[str] = []
    top_logprobs: AlternativeCount = 0


def read_request(fields: Json) -> tuple[Request, Namespaced]:
    refuse_unsupported(fields, _UNSUPPORTED)
    body = msgspec.convert(fields, _Body)
    items = [_Item(role="user", content=body.input)] if isinstance(body.input, str) else body.input
    messages = [Message("system", body.instructions)] if body.instructions else []
    for item in items:
        _add_item(messages, item)
    continues = items[-1].role == "assistant" and items[-1].status != "completed"

    namespaced: Namespaced = {}
    tools, forced = choose_tools(_functions(body.tools, "", namespaced), *_mode_and_names(body.tool_choice))
    conversation = Conversation(messages, tools, forced, body.parallel_tool_calls, continues)
    wants_logprobs = body.top_logprobs or "message.output_text.logprobs" in body.include
    top_logprobs = body.top_logprobs if wants_logprobs else None
    schema = body.text.format.required_schema
    return Request(body, conversation, schema, "text.format", top_logprobs=top_logprobs), namespaced


def _add_item(messages: list[Message], item: _Item) -> None:
    """An assistant's reasoning, text and calls are items of their own, and one message to a template."""
    if item.type == "function_call_output":
        messages.append(Message("tool", _text_of(item.output), call_id=item.call_id))
        return
    if item.role and item.role != "assistant":
        messages.append(Message(item.role, _text_of(item.content)))
        return
    if not messages or messages[-1].role != "assistant":
        messages.append(Message("assistant"))
    turn = messages[-1]
    if item.type == "function_call":
        turn.calls.append(PastCall(item.call_id, _flat_name(item.namespace, item.name), item.arguments))
    elif item.type == "reasoning":
        turn.reasoning += _text_of(item.content or item.summary)
    else:
        turn.content = "\n".join(filter(None, [turn.content, _text_of(item.content)]))


def _text_of(content: str | list[_Part]) -> str:
    return content if isinstance(content, str) else "\n".join(part.text or part.refusal for part in content)


def _functions(tools: list[_Tool], namespace: str, namespaced: Namespaced) -> list[Tool]:
    functions = []
    for tool in tools:
        if tool.type == "namespace":
            functions += _functions(tool.tools, tool.name, namespaced)
        elif tool.type == "function":
            name = _flat_name(namespace, tool.name)
            functions.append(Tool(name, tool.description, tool.parameters, tool.strict))
            if namespace:
                namespaced[name] = (namespace, tool.name)
        elif tool.type != "web_search" or tool.external_web_access:  # a search that may not use the web finds nothing
            raise Unsupported("tools", f"with a tool of the type {tool.type[:100]!r}. Give only functions")
    return functions


def _mode_and_names(choice: ToolMode | _ToolChoice) -> tuple[ToolMode, list[str] | None]:
    if isinstance(choice, str):
        return choice, None
    chosen = choice.tools if choice.type == "allowed_tools" else [choice]
    return choice.mode, [_flat_name(tool.namespace, tool.name or tool.type) for tool in chosen]


def _flat_name(namespace: str, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name
