"""gpt-oss's Harmony: an answer is a run of messages, each with a header that names its channel and any recipient.

<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.look<|message|>{}
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from rigtune.engine.text.formats.base import conversation
from rigtune.engine.text.formats.base.arguments import call_of, ends_in_a_json_string
from rigtune.engine.text.formats.base.conversation import Message, Tool
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, either, literal
from rigtune.engine.text.formats.base.parts import Part, Reader, Schema, Schemas, Words
from rigtune.engine.text.formats.base.reader import Tags
from rigtune.engine.text.markers import MarkerScanner

TOKENS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")
_ANALYSIS = "<|channel|>analysis<|message|>"
_FINAL = "<|channel|>final<|message|>"
_NEXT = "<|end|><|start|>assistant"
_CONTENT_TYPES = ("", " json", " <|constrain|>json")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([\w.-]+)")
_EFFORTS = {"minimal": "low", "xhigh": "high", "max": "high"}  # it was trained on three


class GptOss(Format):
    signs = ("<|channel|>",)
    tags = Tags(thought=_ANALYSIS, thought_end="<|end|>")
    inner_tokens = TOKENS
    call_openers = ("<|channel|>commentary to=functions.", " to=functions.")
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        conversation.move_content_into_reasoning(messages)
        for message in messages:
            if "reasoning_content" in message:
                message["thinking"] = message["reasoning_content"]
        return conversation.with_one_call_a_message(conversation.with_one_system_message(messages))

    def switches(self, thinking: bool | None, effort: str | None) -> dict[str, Any]:
        if thinking is False:
            effort = "low"
        return {"reasoning_effort": _EFFORTS.get(effort, effort)} if effort else {}

    def without_reasoning(self, prompt: str) -> str:
        return prompt + _ANALYSIS + _NEXT  # an empty one, after which it may still call a tool

    def at_content(self, prompt: str) -> str:
        return prompt + _FINAL

    def reader(self, prompt: str, tools: Schemas) -> Reader:
        return _Messages(in_header=not _is_at_content(prompt))

    def reasoning_rule(self, rules: Rules, prompt: str) -> str:
        if _is_at_content(prompt) or prompt.endswith(_ANALYSIS + _NEXT):
            return ""
        return f"({literal(_ANALYSIS)} {rules.until('<|end|>')} {literal('<|start|>assistant')})?"

    def content_rule(self, prompt: str, content: str) -> str:
        if _is_at_content(prompt):
            return content
        return f"{either(literal(f'<|channel|>final{kind}<|message|>') for kind in _CONTENT_TYPES)} {content}"

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        # The template puts the recipient first, and the model puts the channel first.
        headers = (f" to=functions.{name}<|channel|>commentary", f"<|channel|>commentary to=functions.{name}")
        openers = [literal(f"{header}{kind}<|message|>") for header in headers for kind in _CONTENT_TYPES]
        return f"{either(openers)} {rules.json_arguments(parameters)}"

    def calls_rule(self, call: str, several: bool) -> str:
        return call  # the token after a call ends the turn


def _is_at_content(prompt: str) -> bool:
    return _FINAL in prompt.rpartition("<|start|>")[2]


class _Messages:
    def __init__(self, in_header: bool) -> None:
        self._scanner = MarkerScanner()
        self._in_header = in_header
        self._header = ""
        self._arguments = ""

    def feed(self, text: str, final: bool) -> Iterator[Part]:
        self._scanner.feed(text)
        while True:
            text, marker = self._scanner.take(["<|message|>" if self._in_header else "<|end|>"], final)
            if self._in_header:
                self._header += text
            elif marker and _RECIPIENT.search(self._header) and ends_in_a_json_string(self._arguments + text):
                self._arguments += text + marker  # an argument quotes the tag
                continue
            else:
                yield from self._body(text, is_whole=final or marker is not None)
            if marker is None:
                break
            self._in_header = not self._in_header
            if self._in_header:
                self._header = ""
                self._arguments = ""
        if final and self._in_header and self._header and "<|" not in self._header:  # the model ignored the format
            yield Words("content", self._header)

    def _body(self, text: str, is_whole: bool) -> Iterator[Part]:
        recipient = _RECIPIENT.search(self._header)
        if recipient:
            self._arguments += text
            if is_whole:
                yield self._call(recipient[1])
        elif text:
            yield Words("reasoning_content" if "<|channel|>analysis" in self._header else "content", text)

    def _call(self, name: str) -> Part:
        try:
            return call_of(name, self._arguments.strip() or None)
        except ValueError:
            return Words("content", self._arguments)
