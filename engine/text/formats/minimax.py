"""MiniMax M2.

<minimax:tool_call><invoke name="look"><parameter name="city">Oslo</parameter></invoke></minimax:tool_call>
"""

from collections.abc import Sequence

from rigtune.engine.text.formats.base import arguments
from rigtune.engine.text.formats.base.conversation import Message, Tool, with_one_system_message
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, bare_arguments, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags


class MiniMax(Format):
    signs = ("<minimax:tool_call>",)
    tags = Tags(call="<minimax:tool_call>", call_end="</minimax:tool_call>")
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        return with_one_system_message(super().shape(messages, tools))

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        calls: list[Part] = []
        for name, body in arguments.elements(text, '<invoke name="([^"]+)">', "</invoke>", "<invoke name="):
            pairs = arguments.elements(body, '<parameter name="([^"]*)">', "</parameter>", "<parameter name=")
            calls.append(arguments.call_of(name, arguments.typed_arguments(pairs, tools.get(name, {}))))
        return calls

    def ends_in_a_value(self, text: str) -> bool:
        return text.rfind("<parameter name=") > text.rfind("</parameter>")

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f'<invoke name="{name}">\n')
        body = bare_arguments(rules, parameters, '<parameter name="{name}">', "</parameter>\n")
        closer = literal("</invoke>\n")
        return f"{opener} {body} {closer}"

    def calls_rule(self, call: str, several: bool) -> str:
        opener = literal(self.tags.call + "\n")
        return f"{opener} {call}{'+' if several else ''} {literal(self.tags.call_end)}"
