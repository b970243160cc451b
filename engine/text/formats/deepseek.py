"""DeepSeek's three forms: that of V3 and R1, that of V3.1, and V3.2's markup.

<｜tool▁call▁begin｜>function<｜tool▁sep｜>look ```json {"city": "Oslo"} ```<｜tool▁call▁end｜>
<｜tool▁call▁begin｜>look<｜tool▁sep｜>{"city": "Oslo"}<｜tool▁call▁end｜>
<｜DSML｜invoke name="look"><｜DSML｜parameter name="city" string="true">Oslo</｜DSML｜parameter></｜DSML｜invoke>
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

from rigtune.engine.base.nesting import decode_json
from rigtune.engine.text.formats.base import arguments, conversation
from rigtune.engine.text.formats.base.conversation import Message, Tool
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import SPACE, Rules, either, literal, parameters_of
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_SECTION = "<｜tool▁calls▁begin｜>"
_SECTION_END = "<｜tool▁calls▁end｜>"
_CALL = "<｜tool▁call▁begin｜>"
_CALL_END = "<｜tool▁call▁end｜>"
_SEPARATOR = "<｜tool▁sep｜>"
_FENCED = re.compile(rf"function{_SEPARATOR}(\S+)\s+```(?:json)?(.*)```", re.DOTALL)
_BARE = re.compile(rf"([^\s<]+)\s*{_SEPARATOR}(.*)", re.DOTALL)

_INVOKE = "<｜DSML｜invoke"
_INVOKE_END = "</｜DSML｜invoke>"
_PARAMETER = "<｜DSML｜parameter"
_PARAMETER_END = "</｜DSML｜parameter>"


class _JsonCalls(Format):
    tags = Tags(call=_CALL, call_end=_CALL_END, wrappers=(_SECTION, _SECTION_END))
    inner_tokens = (_SEPARATOR,)
    calls_tools = True

    before_arguments: ClassVar[str]  # {name} stands for the tool's name
    after_arguments: ClassVar[str]
    between_calls: ClassVar[str]

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        messages = super().shape(messages, tools)
        if tools and not re.search(r"\btools\b", self._template):  # DeepSeek's own templates leave that to the caller
            start = 1 if messages[0]["role"] == "system" else 0
            messages.insert(start, {"role": "system", "content": self._describe(tools)})
        # The templates disagree on whether arguments are a string, and R1's opens only a conversation's first section.
        conversation.write_calls_as_content(messages, self._write)
        return conversation.with_one_system_message(messages)

    def _describe(self, tools: Sequence[Tool]) -> str:
        sections = ["## Tools"]
        for function in (tool["function"] for tool in tools):
            sections.append(f"### {function['name']}\nDescription: {function.get('description', '')}")
            sections.append(f"Parameters: {arguments.dump(function.get('parameters', {}))}")
        example = self._write([{"name": "tool_name", "arguments": {"parameter": "value"}}])
        sections.append(f"To call one or more of these tools, write exactly this form:\n{example}")
        return conversation.paragraphs(*sections)

    def _write(self, functions: list[dict[str, Any]]) -> str:
        calls = [
            self.before_arguments.format(name=one["name"]) + arguments.dump(one["arguments"]) + self.after_arguments
            for one in functions
        ]
        return _SECTION + self.between_calls.join(calls) + _SECTION_END

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        call = _FENCED.fullmatch(text.strip()) or _BARE.fullmatch(text.strip())
        if not call:
            raise ValueError("a call has a name and arguments")
        return [arguments.call_of(call[1], call[2].strip() or None)]

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(self.before_arguments.format(name=name))
        return f"{opener} {rules.json_arguments(parameters)} {literal(self.after_arguments)}"

    def calls_rule(self, call: str, several: bool) -> str:
        return f"{literal(_SECTION)} {super().calls_rule(call, several)} {SPACE} {literal(_SECTION_END)}"


class DeepSeekR1(_JsonCalls):
    signs = (_SECTION, "```json")
    before_arguments = f"{_CALL}function{_SEPARATOR}{{name}}\n```json\n"
    after_arguments = f"\n```{_CALL_END}"
    between_calls = "\n"


class DeepSeekV31(_JsonCalls):
    signs = (_SECTION,)
    before_arguments = f"{_CALL}{{name}}{_SEPARATOR}"
    after_arguments = _CALL_END
    between_calls = ""


class DeepSeekV32(Format):
    """Each argument says itself whether it is a string."""

    signs = ("｜DSML｜", "function_calls>")
    tags = Tags(call="<｜DSML｜function_calls>", call_end="</｜DSML｜function_calls>")
    inner_tokens = ("｜DSML｜",)
    calls_tools = True

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        calls: list[Part] = []
        opener = f'{_PARAMETER} name="([^"]*)" string="(true|false)">'
        for name, body in arguments.elements(text, f'{_INVOKE} name="([^"]+)">', _INVOKE_END, _INVOKE):
            values: dict[str, Any] = {}
            for key, is_string, value in arguments.elements(body, opener, _PARAMETER_END, _PARAMETER):
                values[key] = value
                if is_string == "false":
                    with suppress(ValueError):
                        values[key] = decode_json(value)
            calls.append(arguments.call_of(name, values))
        return calls

    def ends_in_a_value(self, text: str) -> bool:
        return text.rfind(_PARAMETER) > text.rfind(_PARAMETER_END)

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        expressions = [literal(f'{_INVOKE} name="{name}">\n')]
        for key, schema, is_required in parameters_of(parameters, parameters):
            element = _parameter_rule(rules, key, schema, parameters)
            expressions.append(element if is_required else f"{element}?")
        expressions.append(literal(_INVOKE_END + "\n"))
        return " ".join(expressions)

    def calls_rule(self, call: str, several: bool) -> str:
        opener = literal(self.tags.call + "\n")
        return f"{opener} {call}{'+' if several else ''} {literal(self.tags.call_end)}"


def _parameter_rule(rules: Rules, key: str, schema: Schema, tool: Schema) -> str:
    closer = _PARAMETER_END + "\n"
    types = arguments.types_of(schema, tool)
    forms = []
    if "string" in types or not schema:
        opener = literal(f'{_PARAMETER} name="{key}" string="true">')
        forms.append(f"{opener} {rules.bare_value(schema, tool, closer)}")
    if types != {"string"}:
        opener = literal(f'{_PARAMETER} name="{key}" string="false">')
        forms.append(f"{opener} {rules.json_value(schema, tool)} {literal(closer)}")
    return either(forms)
