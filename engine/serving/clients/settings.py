"""Ready settings that point a client at a server. A model's name comes from a stranger's file, so each is quoted."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import tomli_w

from rigtune.engine.serving.clients.connection import KEY_VARIABLE

_NO_KEY = "none"  # clients refuse to start with none at all
_ANSWER_SHARE = 4  # a quarter of the context is kept for the answer
_MOST_ANSWER_TOKENS = 32_000


@dataclass(frozen=True)
class Endpoint:
    url: str  # without /v1
    model: str
    context: int | None = None
    needs_key: bool = False  # the key itself is never written: a client reads it from the environment

    @property
    def v1(self) -> str:
        return f"{self.url}/v1"

    @property
    def name(self) -> str:
        """The server ignores it, and a terminal would obey its control characters."""
        return "".join(character if character.isprintable() else " " for character in self.model) or "model"


@dataclass(frozen=True)
class Client:
    title: str
    where: str  # the settings go
    write: Callable[[Endpoint], str]


def _python(endpoint: Endpoint, imports: str, code: str) -> str:
    """In `code`, {url}, {v1}, {model} and {key} stand for Python's expressions."""
    key = json.dumps(_NO_KEY)
    if endpoint.needs_key:
        imports = f"import os\n{imports}"
        key = f'os.environ["{KEY_VARIABLE}"]'
    strings = {"url": endpoint.url, "v1": endpoint.v1, "model": endpoint.name}
    literals = {name: json.dumps(text, ensure_ascii=False) for name, text in strings.items()}
    return imports + "\n" + code.format(key=key, **literals)


_OPENAI = """\
ai = OpenAI(base_url={v1},
            api_key={key})
answer = ai.chat.completions.create(
    model={model},
    messages=[{{"role": "user", "content": "Hello"}}])
print(answer.choices[0].message.content)
"""
_ANTHROPIC = """\
ai = Anthropic(base_url={url},
               api_key={key})
answer = ai.messages.create(
    model={model}, max_tokens=1024,
    messages=[{{"role": "user", "content": "Hello"}}])
print(*(part.text for part in answer.content if part.type == "text"))
"""
_AGENTS = """\
agents.set_tracing_disabled(True)  # traces would go to OpenAI
ai = AsyncOpenAI(base_url={v1},
                 api_key={key})
model = agents.OpenAIResponsesModel({model}, ai)
agent = agents.Agent(name="Assistant", model=model)
print(agents.Runner.run_sync(agent, "Hello").final_output)
"""


def _shell_key(endpoint: Endpoint) -> str:
    return f'"${KEY_VARIABLE}"' if endpoint.needs_key else _NO_KEY


def _curl(endpoint: Endpoint) -> str:
    body = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    lines = [f"curl {shlex.quote(f'{endpoint.v1}/chat/completions')}", "-H 'Content-Type: application/json'"]
    if endpoint.needs_key:
        lines.append(f'-H "Authorization: Bearer ${KEY_VARIABLE}"')
    return " \\\n  ".join([*lines, f"-d {shlex.quote(body)}"]) + "\n"


def _aider(endpoint: Endpoint) -> str:
    lines = [
        f"OPENAI_API_BASE={shlex.quote(endpoint.v1)}",
        f"OPENAI_API_KEY={_shell_key(endpoint)}",
        f"aider --model {shlex.quote(f'openai/{endpoint.name}')} --no-show-model-warnings",
    ]
    return " \\\n".join(lines) + "\n"


def _opencode(endpoint: Endpoint) -> str:
    name = endpoint.name.replace("{", "(").replace("}", ")")  # it expands {env:…} and {file:…} even within a string
    model = {}
    if endpoint.context:
        answer_tokens = min(_MOST_ANSWER_TOKENS, endpoint.context // _ANSWER_SHARE)
        model["limit"] = {"context": endpoint.context, "output": answer_tokens}
    key = f"{{env:{KEY_VARIABLE}}}" if endpoint.needs_key else _NO_KEY
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": endpoint.v1, "apiKey": key},
        "models": {name: model},
    }
    return json.dumps({"model": f"rigtune/{name}", "provider": {"rigtune": provider}}, indent=2) + "\n"


def _codex(endpoint: Endpoint) -> str:
    provider = {"name": "Rigtune", "base_url": endpoint.v1, "wire_api": "responses"}
    if endpoint.needs_key:
        provider["env_key"] = KEY_VARIABLE
    config: dict[str, object] = {"model": endpoint.name, "model_provider": "rigtune"}
    if endpoint.context:
        config["model_context_window"] = endpoint.context
    config["web_search"] = "disabled"  # that tool runs on OpenAI's servers
    return "# At the top of ~/.codex/config.toml\n" + tomli_w.dumps(config | {"model_providers": {"rigtune": provider}})


CLIENTS = {
    "openai": Client("openai", "Python", lambda endpoint: _python(endpoint, "from openai import OpenAI", _OPENAI)),
    "anthropic": Client(
        "anthropic", "Python", lambda endpoint: _python(endpoint, "from anthropic import Anthropic", _ANTHROPIC)
    ),
    "openai-agents": Client(
        "agents", "Python", lambda endpoint: _python(endpoint, "import agents\nfrom openai import AsyncOpenAI", _AGENTS)
    ),
    "aider": Client("aider", "In a shell", _aider),
    "opencode": Client("opencode", "opencode.json", _opencode),
    "codex": Client("Codex", "config.toml", _codex),
    "curl": Client("curl", "In a shell", _curl),
}


def tunnel_command(host: str, port: int) -> str:
    """Makes a remote server's loopback port this machine's too."""
    return shlex.join(["ssh", "-N", "-L", f"{port}:127.0.0.1:{port}", "--", host])
