"""Gemma 4. Arguments are like JSON with sorted, bare keys, and a token of its own around strings, which escape nothing.

<|tool_call>call:look{city:<|"|>Oslo<|"|>,days:2}<tool_call|>
"""

import re
from collections.abc import Sequence
from typing import Any

from rigtune.engine.base.nesting import decode_json
from rigtune.engine.text.formats.base import arguments
from rigtune.engine.text.formats.base.conversation import Message, Tool, move_content_into_reasoning
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, either, literal, parameters_of
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_QUOTE = '<|"|>'
_CALL = re.compile(r"call:([^\s{]+)\s*(\{.*)", re.DOTALL)
_BARE_KEY = re.compile(r'(?<=[{,])\s*+([^{}\[\],:"]++):')
_PYTHON_CONSTANT = re.compile(r"(?<=[:,\[])\s*+(True|False|None)(?=\s*[,\]}])")
_ALL_TYPES = ["string", "number", "boolean", "null", "array", "object"]


class Gemma(Format):
    signs = ("<|channel>",)
    tags = Tags(thought="<|channel>thought", thought_end="<channel|>", call="<|tool_call>", call_end="<tool_call|>")
    inner_tokens = ("<|channel>", _QUOTE)
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        move_content_into_reasoning(messages)  # the template would print it after the results, and end the turn
        return super().shape(messages, tools)

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        call = _CALL.fullmatch(text.strip())
        if not call:
            raise ValueError("a call has a name and arguments")
        return [arguments.call_of(call[1], decode_json(_as_json(call[2])))]

    def ends_in_a_value(self, text: str) -> bool:
        return text.count(_QUOTE) % 2 == 1

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f"{self.tags.call}call:{name}")
        return f"{opener} {_Values(rules, parameters).fields(parameters)} {literal(self.tags.call_end)}"


def _as_json(text: str) -> str:
    pieces = []
    for index, piece in enumerate(text.split(_QUOTE)):  # structure and strings, in turn
        if index % 2:
            pieces.append(arguments.dump(piece))
        else:
            piece = _BARE_KEY.sub(lambda key: arguments.dump(key[1].strip()) + ":", piece)
            pieces.append(_PYTHON_CONSTANT.sub(lambda word: arguments.PYTHON_CONSTANTS[word[1]], piece))
    return "".join(pieces)


def _written(value: Any) -> str:
    if isinstance(value, str):
        return _QUOTE + value + _QUOTE
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(value[key])}" for key in sorted(value, key=str.lower)) + "}"
    return arguments.dump(value)


class _Values:
    """Rules for the values of one tool. llguidance reads schemas only into JSON, so it is given just the numbers."""

    def __init__(self, rules: Rules, tool: Schema) -> None:
        self._rules = rules
        self._tool = tool
        self._known: dict[str, str] = {}  # a schema may contain itself

    def value(self, schema: Any) -> str:
        schema = arguments.resolved(schema, self._tool)
        key = arguments.dump(schema)
        if key not in self._known:
            self._known[key] = self._rules.reserve()
            self._rules.define(self._known[key], either(self._choices(schema)))
        return self._known[key]

    def fields(self, schema: Schema) -> str:
        """An object with its declared keys. A comma goes before each but the first, whichever that is."""
        first = literal("}")  # the rest of the object, if no field has come yet
        later = first  # and if one has
        parameters = sorted(parameters_of(schema, self._tool), key=lambda parameter: parameter[0].lower())
        for name, inner, is_required in reversed(parameters):
            field = f"{literal(name + ':')} {self.value(inner)} {later}"
            first = self._rules.add(field if is_required else f"{field} | {first}")
            later = self._rules.add(f'"," {field}' if is_required else f'"," {field} | {later}')
        return f'"{{" {first}'

    def _choices(self, schema: Schema) -> list[str]:
        if constants := arguments.constants_of(schema):
            return [literal(_written(one)) for one in constants]
        if alternatives := arguments.listed(schema, "anyOf", "oneOf"):
            return [self.value(one) for one in alternatives]
        return [self._of_type(kind, schema) for kind in sorted(arguments.types_of(schema, self._tool)) or _ALL_TYPES]

    def _of_type(self, kind: str, schema: Schema) -> str:
        if kind == "string":
            return f"{literal(_QUOTE)} {self._rules.until(_QUOTE)}"
        if kind == "null":
            return '"null" | "None"'
        if kind == "array":
            item = self.value(schema.get("items"))
            return f'"[" ({item} ("," {item})*)? "]"'
        if kind == "object" and arguments.properties_of(schema, self._tool):
            return self.fields(schema)
        if kind == "object":
            field = rf"/[\w.-]+:/ {self.value(schema.get('additionalProperties'))}"
            return f'"{{" ({field} ("," {field})*)? "}}"'
        return self._rules.json_value(schema | {"type": kind}, self._tool)
