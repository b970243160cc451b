"""Turns the text that a command is asked to answer into a prompt."""

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Report
from rigtune.engine.model.file import ModelFile
from rigtune.engine.runtime.memory.footprint import check_length
from rigtune.engine.text.chat import TEMPLATE_KEY, ChatTemplate
from rigtune.engine.text.tokenizer import Tokenizer


def prompt_tokens(
    model: ModelFile, tokenizer: Tokenizer, text: str, system: str | None, raw: bool, context: int, report: Report
) -> list[int]:
    """Unless it is `raw`, the text is a user's message in the model's chat template."""
    if not raw and TEMPLATE_KEY in model.metadata:
        messages = [] if system is None else [{"role": "system", "content": system}]
        messages.append({"role": "user", "content": text})
        text = ChatTemplate(model, tokenizer).render(messages, remedy="Use --raw to send the prompt as it is.")
    elif system is not None:
        raise InputError("--system needs a chat template, and none is in use. Put the text in --prompt.")
    elif not raw:
        report(Notice("The model has no chat template, so it continues the prompt as it is.", "note"))
    if len(text) > context * tokenizer.longest_piece:  # too long to be worth tokenizing
        raise InputError(f"{len(text):,} characters cannot fit in a context of {context}. Raise --context or cut them.")
    tokens = tokenizer.encode(text)
    check_length(len(tokens), context)
    return tokens
