"""Qwen's two forms. Hermes, granite 4 and many others share the first, and Nemotron the second.

<tool_call>{"name": "look", "arguments": {"city": "Oslo"}}</tool_call>
<tool_call><function=look><parameter=city>Oslo</parameter></function></tool_call>
"""

import re
from collections.abc import Sequence

from rigtune.engine.base.nesting import decode_json
from rigtune.engine.text.formats.base import arguments
from rigtune.engine.text.formats.base.conversation import Message, Tool, with_one_system_message
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, bare_arguments, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_FUNCTION = re.compile(r"<function=([^>]+)>(.*)</function>", re.DOTALL)


class _Qwen(Format):
    """Either form is read, since models slip from one into the other."""

    calls_tools = True

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        function = _FUNCTION.fullmatch(text.strip())
        if not function:
            return [arguments.call_from_object(decode_json(text))]
        name, body = function.groups()
        pairs = arguments.elements(body, r"<parameter=([^>]+)>\n?", r"\n?</parameter>", "<parameter=")
        return [arguments.call_of(name, arguments.typed_arguments(pairs, tools.get(name, {})))]

    def ends_in_a_value(self, text: str) -> bool:
        if text.lstrip().startswith("{"):
            return arguments.ends_in_a_json_string(text)
        return text.rfind("<parameter=") > text.rfind("</parameter>")


class QwenJson(_Qwen):
    signs = ("<tool_call>",)
    tags = Tags(call="<tool_call>", call_end="</tool_call>")

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f'<tool_call>\n{{"name": {arguments.dump(name)}, "arguments": ')
        closer = literal("}\n</tool_call>")
        return f"{opener} {rules.json_arguments(parameters)} {closer}"


class QwenXml(_Qwen):
    signs = ("<tool_call>", "<function=", "<parameter=")
    tags = Tags(call="<tool_call>", call_end="</tool_call>", calls_end_thought=True)

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        return with_one_system_message(super().shape(messages, tools))

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f"<tool_call>\n<function={name}>\n")
        body = bare_arguments(rules, parameters, "<parameter={name}>\n", "\n</parameter>\n")
        closer = literal("</function>\n</tool_call>")
        return f"{opener} {body} {closer}"
