"""Reads a request to /v1/messages, whose messages are lists of blocks."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from rigtune.engine.serving.fields import Tests, is_empty, never, one_of, refuse_unsupported
from rigtune.engine.serving.protocols.openai import TextFormat
from rigtune.engine.serving.refusal import Unsupported
from rigtune.engine.serving.requests import (
    Conversation,
    Json,
    Message,
    Options,
    PastCall,
    Request,
    Stops,
    Tool,
    ToolMode,
    choose_tools,
)

# Claude Code opens its system prompt with this. It changes with every request, so no prefix would ever be reused.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:( ?\w+=[^;\n]*;)*\s*")
_TOOL_MODES: dict[str, ToolMode] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


def _keep_everything(edits: Any) -> bool:
    return isinstance(edits, list) and all(isinstance(edit, dict) and edit.get("keep") == "all" for edit in edits)


_UNSUPPORTED: Tests = {
    "mcp_servers": is_empty,
    "container": is_empty,
    "context_management.edits": _keep_everything,
    "n": one_of(1),
    "logprobs": is_empty,
    "response_format": is_empty,
    "json_schema": never,
}


class _TextBlock(msgspec.Struct):
    type: Literal["text", "tool_reference"]
    text: str = ""
    tool_name: str = ""


class _Block(msgspec.Struct):
    type: Literal["text", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: str | list[_TextBlock] = ""
    is_error: bool = False


class _Message(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block] = ""

    def read(self) -> Iterator[Message]:
        """Each tool's result is a message of its own, before whatever else the user says."""
        blocks = [_Block("text", self.content)] if isinstance(self.content, str) else self.content
        results = [block for block in blocks if block.type == "tool_result"]
        for result in results:
            text = _text_of(result.content)
            yield Message("tool", f"Error: {text}" if result.is_error else text, call_id=result.tool_use_id)
        texts = [block.text for block in blocks if block.type == "text"]
        if texts or not results:
            calls = [PastCall(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]
            yield Message(self.role, "\n".join(texts), "".join(block.thinking for block in blocks), calls)


class _Tool(msgspec.Struct):
    name: str = ""
    type: str = "custom"
    description: str = ""
    input_schema: Json = {}
    strict: bool = False

    def read(self) -> Tool:
        if self.type != "custom":
            raise Unsupported("tools", f"with a tool of the type {self.type[:100]!r}. Give only tools with a schema")
        return Tool(self.name, self.description, self.input_schema, self.strict)


class _ToolChoice(msgspec.Struct):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _OutputConfig(msgspec.Struct):
    effort: str | None = None
    format: TextFormat | None = None


class _Body(Options, kw_only=True):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    system: str | list[_TextBlock] = ""
    stop_sequences: Stops = []
    tools: list[_Tool] = []
    tool_choice: _ToolChoice = msgspec.field(default_factory=_ToolChoice)
    output_config: _OutputConfig = msgspec.field(default_factory=_OutputConfig)
    output_format: TextFormat = msgspec.field(default_factory=TextFormat)  # an earlier name of output_config.format


def read_request(fields: Json) -> Request:
    refuse_unsupported(fields, _UNSUPPORTED)
    body = msgspec.convert(fields, _Body)
    body.stop = body.stop_sequences or body.stop
    body.reasoning_effort = body.output_config.effort or body.reasoning_effort

    system = _BILLING_HEADER.sub("", _text_of(body.system))
    messages = [Message("system", system)] if system else []
    for message in body.messages:
        messages += message.read()
    continues = messages[-1].role == "assistant" and not messages[-1].calls

    choice = body.tool_choice
    names = [choice.name] if choice.type == "tool" else None
    tools, forced = choose_tools([tool.read() for tool in body.tools], _TOOL_MODES[choice.type], names)
    conversation = Conversation(messages, tools, forced, not choice.disable_parallel_tool_use, continues)
    schema = (body.output_config.format or body.output_format).required_schema
    return Request(body, conversation, schema, "output_config.format")


def _text_of(content: str | list[_TextBlock]) -> str:
    return content if isinstance(content, str) else "\n".join(block.text or block.tool_name for block in content)
