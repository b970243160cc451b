"""Granite 3. Granite 4 writes Qwen's JSON.

<|tool_call|>[{"name": "look", "arguments": {"city": "Oslo"}}]
"""

from collections.abc import Sequence

from rigtune.engine.text.formats.base.arguments import calls_from_list, dump
from rigtune.engine.text.formats.base.conversation import Message, Tool, write_calls_as_content
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import SPACE, Rules, either, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_CALLS = "<|tool_call|>"
_SPELLED_OUT = "<tool_call>"  # as 3.1 writes it, whatever its template asks for


class Granite(Format):
    signs = ("<|start_of_role|>", _CALLS)
    tags = Tags(call=_CALLS, other_call=_SPELLED_OUT, wrappers=("<response>", "</response>"))
    call_openers = (_CALLS, _SPELLED_OUT)
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        messages = super().shape(messages, tools)
        write_calls_as_content(messages, lambda functions: _CALLS + dump(functions))
        for message in messages:
            if message["role"] == "tool" and "'tool_response'" in self._template:  # 3.0 prints only roles that it knows
                message["role"] = "tool_response"
        return messages

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        only_tool = next(iter(tools)) if len(tools) == 1 else None  # the small models then leave its name out
        return calls_from_list(text.rstrip().removesuffix("</tool_call>"), only_tool)

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f'{{"name": {dump(name)}, "arguments": ')
        return f"{opener} {rules.json_arguments(parameters)} {literal('}')}"

    def calls_rule(self, call: str, several: bool) -> str:
        more = f"({literal(', ')} {call})*" if several else ""
        return f"{either(map(literal, self.call_openers))} {SPACE} {literal('[')} {call} {more} {literal(']')}"
