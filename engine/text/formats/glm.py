"""GLM 4.5 and later. Up to 4.6, each element is on a line of its own.

<tool_call>look<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>
"""

import re

from rigtune.engine.text.formats.base import arguments
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, bare_arguments, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_CALL = re.compile(r"([^\s<]+)\s*(<arg_key>.*)?", re.DOTALL)


class Glm(Format):
    signs = ("<tool_call>", "<arg_key>")
    tags = Tags(call="<tool_call>", call_end="</tool_call>")
    inner_tokens = ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
    calls_tools = True

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        call = _CALL.fullmatch(text.strip())
        if not call:
            raise ValueError("a call starts with a name")
        name, body = call.groups("")
        pairs = arguments.elements(body, r"<arg_key>([^<]*)</arg_key>\s*<arg_value>", "</arg_value>", "<arg_key>")
        return [arguments.call_of(name, arguments.typed_arguments(pairs, tools.get(name, {})))]

    def ends_in_a_value(self, text: str) -> bool:
        return text.rfind("<arg_value>") > text.rfind("</arg_value>")

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        gap = "" if "</arg_key><arg_value>" in self._template else "\n"
        opener = literal(f"<tool_call>{name}{gap}")
        body = bare_arguments(rules, parameters, f"<arg_key>{{name}}</arg_key>{gap}<arg_value>", f"</arg_value>{gap}")
        return f"{opener} {body} {literal('</tool_call>')}"
