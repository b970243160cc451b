"""What a format says: how to shape a conversation for its template, read an answer, and constrain one."""

from collections.abc import Sequence
from typing import Any, ClassVar

from rigtune.engine.text.formats.base.arguments import ends_in_a_json_string
from rigtune.engine.text.formats.base.conversation import Message, Tool, with_results_in_order
from rigtune.engine.text.formats.base.grammar import SPACE, Rules, either, literal
from rigtune.engine.text.formats.base.parts import Part, Reader, Schema, Schemas
from rigtune.engine.text.formats.base.reader import CallReading, TagReader, Tags


class Format:
    """As it stands, the format of a model that may reason between <think> tags, and calls no tools."""

    signs: ClassVar[tuple[str, ...]] = ()  # all of them are in the family's templates
    tags: ClassVar[Tags] = Tags()
    inner_tokens: ClassVar[tuple[str, ...]] = ()  # control tokens within a call
    calls_tools: ClassVar[bool] = False

    def __init__(self, template: str) -> None:
        self._template = template

    @property
    def tokens(self) -> set[str]:
        """The pieces that must be printed if they are control tokens, since the reader needs them."""
        tags = self.tags
        return {tags.thought, tags.thought_end, tags.call, tags.call_end, *tags.wrappers, *self.inner_tokens} - {""}

    # The prompt

    def shape(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        """Return the conversation as the template needs it. The messages are copies, and may be changed."""
        return with_results_in_order(messages)

    def switches(self, thinking: bool | None, effort: str | None) -> dict[str, Any]:
        """Return the template's variables for reasoning."""
        variables: dict[str, Any] = {}
        if thinking is not None:
            variables["enable_thinking"] = thinking
            variables["thinking"] = thinking  # DeepSeek's, Kimi's and granite's name for it
        if effort:
            variables["reasoning_effort"] = effort
        return variables

    def without_reasoning(self, prompt: str) -> str:
        """Some templates have no switch, and always open the reasoning."""
        return self.at_content(prompt)

    def at_content(self, prompt: str) -> str:
        """Return the prompt with whatever stands between it and the answer's first word."""
        if not self.tags.is_thinking(prompt):
            return prompt
        gap = "\n\n" if prompt.endswith("\n") else ""
        return prompt + self.tags.thought_end + gap

    # The answer

    def reader(self, prompt: str, tools: Schemas) -> Reader:
        calls = None
        if tools and self.calls_tools:
            calls = CallReading(lambda text: self.read_calls(text, tools), self.ends_in_a_value)
        return TagReader(self.tags, prompt, calls)

    def read_calls(self, text: str, tools: Schemas) -> list[Part]:
        """Read what stands between the tags of a call. Raises ValueError if it is malformed."""
        raise NotImplementedError

    def ends_in_a_value(self, text: str) -> bool:
        """Whether a tag after this much of a call is part of an argument."""
        return ends_in_a_json_string(text)

    # Constraints

    @property
    def call_openers(self) -> tuple[str, ...]:
        """An answer that has one of these has begun its calls."""
        return (*self.tags.wrappers, self.tags.call)

    def grammar(
        self, prompt: str, tools: Schemas | None = None, schema: Schema | None = None, several: bool = True
    ) -> str:
        """Return Lark for a whole answer: any reasoning, and then calls of these tools, or JSON of this schema."""
        rules = Rules()
        answers = []
        if tools:
            call = rules.add(either(self.call_rule(rules, name, parameters) for name, parameters in tools.items()))
            answers.append(self.calls_rule(call, several))
        if schema is not None:
            answers.append(self.content_rule(prompt, rules.json(schema)))
        return rules.lark(f"{self.reasoning_rule(rules, prompt)} {either(answers)}")

    def reasoning_rule(self, rules: Rules, prompt: str) -> str:
        tags = self.tags
        if tags.is_thinking(prompt):
            return f"{rules.until(tags.thought_end)} {SPACE}"
        if tags.thought_end in self._template and not tags.has_thought(prompt):
            return f"{SPACE} ({literal(tags.thought)} {rules.until(tags.thought_end)} {SPACE})?"
        return SPACE

    def content_rule(self, prompt: str, content: str) -> str:
        return content

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        """One call of one tool."""
        raise NotImplementedError

    def calls_rule(self, call: str, several: bool) -> str:
        """All the calls of an answer, with whatever is around and between them."""
        return f"{call} ({SPACE} {call})*" if several else call
