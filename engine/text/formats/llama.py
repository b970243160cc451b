"""Llama 3.1 to 3.3. Nothing marks a call: it is an answer that consists of one.

{"name": "look", "parameters": {"city": "Oslo"}}
"""

from collections.abc import Sequence

from rigtune.engine.text.formats.base.arguments import call_from_object, dump, split_json
from rigtune.engine.text.formats.base.conversation import Message, Tool, with_one_call_a_message
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_PYTHON_TAG = "<|python_tag|>"


class Llama(Format):
    signs = ("<|start_header_id|>", "ipython", '"parameters"')
    tags = Tags(call="{", wrappers=(_PYTHON_TAG,), calls_come_first=True)
    call_openers = ('{"name":',)
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        return with_one_call_a_message(messages)

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        calls: list[Part] = []
        rest = self.tags.call + text
        while rest:
            value, rest = split_json(rest)
            call = call_from_object(value)
            if call.name not in tools:
                raise ValueError("this JSON is the answer itself")
            calls.append(call)
            rest = rest.removeprefix(";")
        return calls

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f'{{"name": {dump(name)}, "parameters": ')
        return f"{opener} {rules.json_arguments(parameters)} {literal('}')}"

    def calls_rule(self, call: str, several: bool) -> str:
        return f"{literal(_PYTHON_TAG)}? {call}"
