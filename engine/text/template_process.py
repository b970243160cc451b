"""Renders chat templates, in a process of its own. Jinja's sandbox bounds neither time nor memory.

Each line of the input is a job, and each line of the output its answer. The process ends with its input.
"""

import json
import resource
import signal
import sys
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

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


@lru_cache(maxsize=4)
def _compile(source: str) -> Template:
    # Lists may be changed, as Kimi's template does. Each job has its own, so no change outlives it.
    environment = SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.filters |= {"tojson": _to_json, "from_json": json.loads}
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment.from_string(source)


def _answer(job: bytes) -> dict[str, str]:
    try:
        source, variables, cpu_seconds = json.loads(job)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        text = _compile(source).render(variables)
    except MemoryError:
        return {"error": f"it needs more than {MAX_MEMORY_BYTES >> 20} MiB"}
    except Exception as error:  # a template can raise whatever Python can
        return {"error": " ".join(str(error)[:500].split()).rstrip(".") or type(error).__name__}
    if len(text) > MAX_CHARACTERS:
        return {"error": f"it wrote more than {MAX_CHARACTERS:,} characters"}
    return {"text": text}


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # it kills, even inside one long call, where no handler would run
    for job in sys.stdin.buffer:
        answer = _answer(job)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
