"""Mistral's two forms: a list, up to Small 3.1, and a run of calls since. Some of those have an id.

[TOOL_CALLS][{"name": "look", "arguments": {"city": "Oslo"}, "id": "call00000"}]
[TOOL_CALLS]look[CALL_ID]call00000[ARGS]{"city": "Oslo"}
"""

import re
from collections.abc import Sequence

from rigtune.engine.text.formats.base import arguments, conversation
from rigtune.engine.text.formats.base.conversation import Message, Tool
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.grammar import SPACE, Rules, literal
from rigtune.engine.text.formats.base.parts import Part, Schema, Schemas, Words
from rigtune.engine.text.formats.base.reader import Tags

_CALLS = "[TOOL_CALLS]"
_HEAD = re.compile(r"\s*([^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]")
_ID = "/[a-zA-Z0-9]{9}/"


class _Mistral(Format):
    tags = Tags(thought="[THINK]", thought_end="[/THINK]", call=_CALLS)
    inner_tokens = ("[CALL_ID]", "[ARGS]")
    calls_tools = True

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        messages = conversation.with_one_system_message(super().shape(messages, tools))
        conversation.rename_calls(messages, lambda _, number: f"call{number:05}")  # the templates insist on nine
        if self.tags.thought in self._template:
            for message in messages:
                if "reasoning_content" in message:
                    thought = self.tags.thought + message.pop("reasoning_content") + self.tags.thought_end
                    message["content"] = thought + message["content"]
        return _taking_turns(messages)

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        if text.lstrip().startswith("["):
            return arguments.calls_from_list(text)
        parts: list[Part] = []
        rest = _CALLS + text
        while rest.startswith(_CALLS):
            head = _HEAD.match(rest, len(_CALLS))
            if not head:
                raise ValueError("a call has a name and arguments")
            value, rest = arguments.split_json(rest[head.end() :])
            parts.append(arguments.call_of(head[1], value))
        return [*parts, Words("content", rest)] if rest else parts


def _taking_turns(messages: list[Message]) -> list[Message]:
    """The templates refuse two messages in a row from one side, and count neither calls nor results."""
    shaped: list[Message] = []
    for message in messages:
        last = shaped[-1] if shaped else {"role": ""}
        if message["role"] == last["role"] != "tool" and "tool_calls" not in last:
            shaped[-1] = message | {"content": conversation.paragraphs(last["content"], message["content"])}
            continue
        if message["role"] == "user" and (last["role"] == "tool" or "tool_calls" in last):
            shaped.append({"role": "assistant", "content": " "})  # an empty one is refused too
        shaped.append(message)
    return shaped


class Mistral(_Mistral):
    signs = (_CALLS, "[ARGS]")

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        call_id = f"({literal('[CALL_ID]')} {_ID})?"
        return f"{literal(_CALLS + name)} {call_id} {literal('[ARGS]')} {rules.json_arguments(parameters)}"


class MistralList(_Mistral):
    signs = (_CALLS,)

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        opener = literal(f'{{"name": {arguments.dump(name)}, "arguments": ')
        call_id = " ".join([literal(', "id": "'), _ID, literal('"')])
        return f"{opener} {rules.json_arguments(parameters)} ({call_id})? {literal('}')}"

    def calls_rule(self, call: str, several: bool) -> str:
        more = f"({literal(', ')} {call})*" if several else ""
        return f"{literal(_CALLS)} {SPACE} {literal('[')} {call} {more} {literal(']')}"
