"""OpenAI's /v1/chat/completions."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import msgspec

from rigtune.engine.generation.logprobs import Logprob
from rigtune.engine.serving.protocols.exchange import ServedModel, event, new_id
from rigtune.engine.serving.protocols.openai import ChoicesBody, ChoicesExchange, logprob_entries
from rigtune.engine.serving.queueing.outputs import Piece
from rigtune.engine.serving.refusal import Unsupported
from rigtune.engine.serving.requests import (
    AlternativeCount,
    Conversation,
    Json,
    Message,
    PastCall,
    Request,
    Role,
    Tool,
    ToolMode,
    choose_tools,
)
from rigtune.engine.text.formats import Part, ToolCall


class _TextPart(msgspec.Struct):
    type: Literal["text"]
    text: str = ""


class _CalledFunction(msgspec.Struct):
    name: str
    arguments: Any = ""


class _ToolCall(msgspec.Struct):
    function: _CalledFunction
    id: str = ""
    type: Literal["function"] = "function"


class _Message(msgspec.Struct):
    role: Role
    content: str | list[_TextPart] = ""
    reasoning_content: str = ""
    reasoning: Any = ""  # vLLM's and OpenRouter's name for it
    tool_calls: list[_ToolCall] = []
    tool_call_id: str | None = None
    name: str | None = None

    def read(self) -> Message:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        reasoning = self.reasoning_content or (self.reasoning if isinstance(self.reasoning, str) else "")
        calls = [PastCall(call.id, call.function.name, call.function.arguments) for call in self.tool_calls]
        return Message(self.role, text, reasoning, calls, self.tool_call_id, self.name)


class _Tool(msgspec.Struct):
    function: Tool
    type: Literal["function"] = "function"


class _AllowedTools(msgspec.Struct):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _ToolChoice(msgspec.Struct):
    type: Literal["function", "allowed_tools"] = "function"
    function: Tool | None = None
    allowed_tools: _AllowedTools | None = None


class _Body(ChoicesBody, kw_only=True):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _ToolChoice = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool | AlternativeCount = False
    top_logprobs: AlternativeCount = 0
    n_probs: AlternativeCount = 0  # llama-server's name
    add_generation_prompt: bool = True
    continue_final_message: bool | None = None

    def conversation(self) -> Conversation:
        messages = [message.read() for message in self.messages]
        last = messages[-1]
        continues = last.role == "assistant" and not last.calls and self.continue_final_message is not False
        if self.continue_final_message and not continues:
            raise Unsupported("continue_final_message", "unless the last message is the assistant's text")
        if not (self.add_generation_prompt or continues):
            raise Unsupported("add_generation_prompt")
        tools, forced = choose_tools([tool.function for tool in self.tools], *self._mode_and_names())
        return Conversation(messages, tools, forced, self.parallel_tool_calls, continues)

    def _mode_and_names(self) -> tuple[ToolMode, list[str] | None]:
        choice = self.tool_choice
        if isinstance(choice, str):
            return choice, None
        if choice.allowed_tools:
            return choice.allowed_tools.mode, [tool.function.name for tool in choice.allowed_tools.tools]
        return "required", [choice.function.name] if choice.function else []


class Chat(ChoicesExchange):
    protocol = "chat"
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, fields: Json, model: ServedModel) -> None:
        body = msgspec.convert(fields, _Body)
        super().__init__(body, model)
        alternatives = body.top_logprobs or body.n_probs
        top_logprobs = alternatives if body.logprobs or alternatives else None
        conversation = body.conversation()
        self.request = Request(body, conversation, body.required_schema, choices=body.n, top_logprobs=top_logprobs)

    def opening(self, prompt_tokens: int) -> Iterator[bytes]:
        for index in range(self.request.choices):
            yield event(self.chunk(index, {"delta": {"role": "assistant", "content": ""}}))

    def delta(self, piece: Piece | None) -> Json:
        if piece is None:
            return {"delta": {}}
        if isinstance(piece.part, ToolCall):
            index = sum(isinstance(part, ToolCall) for part in self.parts[piece.choice])
            return {"delta": {"tool_calls": [{"index": index} | _call(piece.part)]}}
        return {"delta": {piece.part.kind: piece.part.text}}

    def content(self, parts: list[Part]) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        for part in parts:
            if isinstance(part, ToolCall):
                message.setdefault("tool_calls", []).append(_call(part))
            else:
                message[part.kind] = message.get(part.kind, "") + part.text
        if "tool_calls" in message:
            message["content"] = message["content"] or None
        return {"message": message}

    def shown_logprobs(self, choice: int, logprobs: Iterable[Logprob]) -> Json:
        return {"content": logprob_entries(logprobs, self.model.tokenizer), "refusal": None}


def _call(call: ToolCall) -> Json:
    return {"id": new_id("call_"), "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
