"""Kimi K2. A call has an id in place of a name, and the calls of an answer stand in one section.

<|tool_call_begin|>functions.look:0<|tool_call_argument_begin|>{"city": "Oslo"}<|tool_call_end|>
"""

import re
from collections.abc import Sequence

from rigtune.engine.text.formats.base.arguments import call_of
from rigtune.engine.text.formats.base.conversation import Message, Tool, rename_calls
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import Rules, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas
from rigtune.engine.text.formats.base.reader import Tags

_SECTION = "<|tool_calls_section_begin|>"
_SECTION_END = "<|tool_calls_section_end|>"
_ARGUMENTS = "<|tool_call_argument_begin|>"
_CALL = re.compile(rf"(?:functions\.)?(\S+?)(?::\d+)?\s*{re.escape(_ARGUMENTS)}\s*(.*)", re.DOTALL)


class Kimi(Format):
    signs = (_SECTION,)
    tags = Tags(
        call="<|tool_call_begin|>",
        call_end="<|tool_call_end|>",
        wrappers=(_SECTION, _SECTION_END),
        calls_end_thought=True,
    )
    inner_tokens = (_ARGUMENTS,)
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        messages = super().shape(messages, tools)
        # The model imitates the ids that it sees, and a client's own would leave its next call without a name.
        rename_calls(messages, lambda name, number: f"functions.{name}:{number}")
        return messages

    def at_content(self, prompt: str) -> str:
        tags = self.tags
        if tags.thought in self._template and not tags.is_thinking(prompt) and not tags.has_thought(prompt):
            prompt += tags.thought  # K2 Thinking opens it unasked
        return super().at_content(prompt)

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        call = _CALL.fullmatch(text.strip())
        if not call:
            raise ValueError("a call has an id and arguments")
        return [call_of(call[1], call[2] or None)]

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f"{self.tags.call}functions.{name}:")
        body = rules.json_arguments(parameters)
        return f"{opener} /[0-9]{{1,6}}/ {literal(_ARGUMENTS)} {body} {literal(self.tags.call_end)}"

    def calls_rule(self, call: str, several: bool) -> str:
        return f"{literal(_SECTION)} {call}{'+' if several else ''} {literal(_SECTION_END)}"
