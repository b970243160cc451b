"""Renders one chat template, in a process of its own. Jinja's sandbox bounds neither time nor memory."""

import json
import resource
import sys
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_CPU_SECONDS = 3
MAX_MEMORY_BYTES = 2**29
MAX_CHARACTERS = 2**24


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


def _render(source: str, variables: dict[str, Any]) -> str:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    text = environment.from_string(source).render(variables)
    if len(text) > MAX_CHARACTERS:
        _refuse(f"it wrote more than {MAX_CHARACTERS:,} characters")
    return text


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        answer = {"text": _render(*json.load(sys.stdin))}
    except MemoryError:
        answer = {"error": f"it needs more than {MAX_MEMORY_BYTES >> 20} MiB"}
    except Exception as error:  # a template can raise whatever Python can
        answer = {"error": " ".join(str(error)[:500].split()).rstrip(".") or type(error).__name__}
    json.dump(answer, sys.stdout)
