"""Renders a conversation with the model's own chat template."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rigtune.engine.errors import InputError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.tokenizer import Tokenizer

TEMPLATE_KEY = "tokenizer.chat_template"


class _GenerationTag(Extension):
    """Some templates mark the assistant's words for training. The mark changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own filter escapes for HTML


def render_chat(model: ModelFile, tokenizer: Tokenizer, messages: list[dict[str, str]]) -> str:
    """Return the prompt that asks for the assistant's next turn. The template is a stranger's code, so it is caged."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    source = model.get(TEMPLATE_KEY, str)
    try:
        return environment.from_string(source).render(
            messages=messages,
            add_generation_prompt=True,
            tools=None,
            documents=None,
            bos_token=tokenizer.piece_of(tokenizer.bos),
            eos_token=tokenizer.piece_of(tokenizer.eos),
            raise_exception=_refuse,
            strftime_now=lambda form: datetime.now().strftime(form),
        )
    except Exception as error:  # a template can raise whatever Python can
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(
            f"The model's chat template failed: {cause}. Use --raw to send the prompt as it is."
        ) from error
