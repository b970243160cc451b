"""Renders a conversation with the model's own chat template."""

import atexit
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rigtune.engine.base.errors import InputError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text.formats import Message, Tool, format_of
from rigtune.engine.text.formats.base.conversation import normalised
from rigtune.engine.text.template_sandbox import LEAST_CPU_SECONDS, Sandbox, TemplateFailedError
from rigtune.engine.text.tokenizer import Tokenizer

TEMPLATE_KEY = "tokenizer.chat_template"

# Gemma's and DeepSeek's templates take time with the square of the messages, and an agent's run has a thousand.
_MESSAGES_PER_EXTRA_SECOND = 100
_MOST_CPU_SECONDS = 20

_SANDBOX = Sandbox()  # one process serves every template
atexit.register(_SANDBOX.close)


class ChatTemplate:
    def __init__(self, model: ModelFile, tokenizer: Tokenizer) -> None:
        self.source = model.get(TEMPLATE_KEY, str, "")  # empty if the model has none
        self.format = format_of(self.source)
        self._tokens = {"bos_token": tokenizer.piece_of(tokenizer.bos), "eos_token": tokenizer.piece_of(tokenizer.eos)}

    def warm(self) -> None:
        """Start the sandbox and compile the template, so that the first request need not."""
        if self.source:
            with suppress(InputError):  # each request will say what is wrong
                self.render([{"role": "user", "content": "Hello"}])

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        thinking: bool | None = None,
        effort: str | None = None,
        variables: dict[str, Any] | None = None,
        prefill: str = "",
        remedy: str = "Check the messages.",
    ) -> str:
        """Return the prompt that asks for the assistant's next turn, whose content starts with `prefill`.

        Messages and tools have the shapes of OpenAI's chat API, with a string as content. `thinking` and `effort` are
        left to the template if None. `variables` are more of the template's own.
        """
        variables = variables or {}
        switch = variables.get("enable_thinking", variables.get("thinking"))
        if isinstance(switch, bool):
            thinking = switch
        everything = {
            "tools": None,
            "documents": None,
            **self.format.switches(thinking, effort),
            **variables,
            **self._tokens,
            "messages": self.format.shape(normalised(messages), tools),
            "add_generation_prompt": True,
        }
        if tools:
            everything["tools"] = list(tools)
        cpu_seconds = min(_MOST_CPU_SECONDS, LEAST_CPU_SECONDS + len(messages) // _MESSAGES_PER_EXTRA_SECOND)
        try:
            prompt = _SANDBOX.render(self.source, everything, cpu_seconds)
        except TemplateFailedError as error:
            raise InputError(f"The model's chat template failed: {error}. {remedy}") from error
        if thinking is False:
            prompt = self.format.without_reasoning(prompt)
        if prefill:
            prompt = self.format.at_content(prompt) + prefill
        return prompt
