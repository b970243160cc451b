"""Parts a model's raw answer into reasoning, content and tool calls, as it arrives."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from rigtune.engine.serving.nesting import TooDeepError, decode_json
from rigtune.engine.text.markers import MarkerScanner

_THOUGHT_ENDS = {"<think>": "</think>", "<|channel>thought": "<channel|>"}  # the second is Gemma's
_CALL = "<tool_call>"
_CALL_END = "</tool_call>"
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}  # as templates print them, and so models do


@dataclass(frozen=True)
class Words:
    kind: Literal["content", "reasoning_content"]
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON


Part = Words | ToolCall
Schemas = dict[str, dict[str, Any]]  # of each tool's parameters, by its name


class Tagged:
    """Reasoning between tags at the start, and Qwen's tool calls in JSON or XML."""

    def __init__(self, prompt: str, tools: Schemas) -> None:
        self._scanner = MarkerScanner()
        self._tools = tools
        # The tag that the text is inside of. Some templates open the reasoning themselves.
        self._opener = next((tag for tag in _THOUGHT_ENDS if prompt.rstrip().endswith(tag)), "")
        self._spoken = False  # whether there has been any content
        self._after_tag = False
        self._call = ""
        self._spaces = ""

    def feed(self, text: str, final: bool) -> Iterator[Part]:
        self._scanner.feed(text)
        while True:
            text, marker = self._scanner.take(self._expected(), final)
            if self._opener == _CALL:
                self._call += text
            else:
                yield from self._words(text)
            if marker is None:
                break
            if marker in _THOUGHT_ENDS and self._spoken:  # the answer only mentions the tag
                yield from self._words(marker)
                continue
            if marker == _CALL_END:
                yield _read_call(self._call, self._tools) or Words("content", _CALL + self._call + marker)
            self._opener = "" if self._opener else marker
            self._after_tag = True
            self._call = ""
            self._spaces = ""
        if final and self._opener == _CALL:
            yield Words("content", _CALL + self._call)
        elif final and self._spaces and not self._opener:
            yield Words("content", self._spaces)

    def _expected(self) -> list[str]:
        if self._opener:
            return [_THOUGHT_ENDS.get(self._opener, _CALL_END)]
        markers = [] if self._spoken else list(_THOUGHT_ENDS)
        if self._tools:
            markers.append(_CALL)
        return markers

    def _words(self, text: str) -> Iterator[Words]:
        """White space beside a tag is the markup's, so it waits until more words follow."""
        text = self._spaces + (text.lstrip() if self._after_tag else text)
        words = text.rstrip()
        self._spaces = text[len(words) :]
        if words:
            self._after_tag = False
            self._spoken = self._spoken or not self._opener
            yield Words("reasoning_content" if self._opener else "content", words)


def _read_call(text: str, tools: Schemas) -> ToolCall | None:
    call = _read_json_call(text) or _read_xml_call(text, tools)
    return call if call and not _is_too_deep(call.arguments) else None


def _read_json_call(text: str) -> ToolCall | None:
    with suppress(ValueError):
        match decode_json(text):
            case {"name": str(name), **rest}:
                arguments = rest.get("arguments")
                if arguments is None:
                    return ToolCall(name, "{}")
                return ToolCall(name, arguments if isinstance(arguments, str) else _dump(arguments))
    return None


def _read_xml_call(text: str, tools: Schemas) -> ToolCall | None:
    function = re.fullmatch(r"\s*<function=([^>]+)>(.*)</function>\s*", text, re.DOTALL)
    if not function:
        return None
    properties = tools.get(function[1], {}).get("properties")
    arguments = {}
    for name, value in re.findall(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", function[2], re.DOTALL):
        schema = properties.get(name) if isinstance(properties, dict) else None
        arguments[name] = _typed(value, schema)
    return ToolCall(function[1], _dump(arguments))


def _typed(text: str, schema: Any) -> Any:
    """XML does not quote strings, so only the tool's schema tells 12 from "12"."""
    if isinstance(schema, dict) and not _allows_a_string(schema):
        with suppress(ValueError):
            return decode_json(_PYTHON_CONSTANTS.get(text, text))
    return text


def _allows_a_string(schema: dict[str, Any]) -> bool:
    kind = schema.get("type")
    if kind == "string" or (isinstance(kind, list) and "string" in kind):
        return True
    choices = schema.get("anyOf")
    return isinstance(choices, list) and any(isinstance(one, dict) and _allows_a_string(one) for one in choices)


def _is_too_deep(arguments: str) -> bool:
    """Such a call stays text. As a call, it would come back in the next request, and have that refused."""
    try:
        decode_json(arguments)
    except ValueError as error:
        return isinstance(error, TooDeepError)
    return False


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Harmony:
    """gpt-oss writes messages, each with a header that names its channel and perhaps a recipient."""

    def __init__(self) -> None:
        self._scanner = MarkerScanner()
        self._in_header = True
        self._header = ""
        self._arguments = ""

    def feed(self, text: str, final: bool) -> Iterator[Part]:
        self._scanner.feed(text)
        while True:
            text, marker = self._scanner.take(["<|message|>" if self._in_header else "<|end|>"], final)
            recipient = re.search(r"\bto=(?:functions\.)?([\w.-]+)", self._header)
            if self._in_header:
                self._header += text
            elif recipient:
                self._arguments += text
                if (marker or final) and _is_too_deep(self._arguments):
                    yield Words("content", self._arguments)
                elif marker or final:
                    yield ToolCall(recipient[1], self._arguments)
            elif text:
                yield Words("reasoning_content" if "<|channel|>analysis" in self._header else "content", text)
            if marker is None:
                break
            self._in_header = not self._in_header
            if self._in_header:
                self._header = ""
                self._arguments = ""
        if final and self._in_header and self._header and "<|" not in self._header:  # the model ignored the format
            yield Words("content", self._header)


class Plain:
    def feed(self, text: str, final: bool) -> Iterator[Part]:
        if text:
            yield Words("content", text)


Markup = Tagged | Harmony | Plain


def markup_of(template: str, prompt: str, tools: Schemas) -> Markup:
    return Harmony() if "<|channel|>" in template else Tagged(prompt, tools)


def reads_tool_calls(template: str) -> bool:
    return "<|channel|>" in template or (_CALL in template and "<arg_key>" not in template)  # GLM's differ inside
