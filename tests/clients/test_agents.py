"""Coding agents, as their makers publish them, against the real server. A stand-in model follows a script."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from rigtune.engine.serving.clients.settings import CLIENTS, Endpoint
from support.stand_in import KEY, call, standing_in, write_model

pytestmark = pytest.mark.clients
CONTEXT = 100_000  # the stand-in takes a token for each byte
SECRET = "marmalade"
# Each client's telemetry, updates and downloads are off, here or in its flags.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}
AIDER_FLAGS = "--no-check-update --no-analytics --no-show-release-notes --no-git --no-pretty --yes-always"
CODEX_SWITCHES = "analytics.enabled feedback.enabled check_for_update_on_startup features.plugins features.apps"
AGENT = """
import agents, openai, pydantic, sys

class Found(pydantic.BaseModel):
    word: str

@agents.function_tool
def read(path: str) -> str:
    return open(path).read()

async def main():
    model = getattr(agents, sys.argv[2])("any", openai.AsyncOpenAI(base_url=sys.argv[1]))
    agent = agents.Agent(name="Reader", model=model, tools=[read], output_type=Found)
    streamed = agents.Runner.run_streamed(agent, "Read the note.")
    async for _ in streamed.stream_events():
        pass
    print(streamed.final_output.word, (await agents.Runner.run(agent, "Read the note.")).final_output.word)

__import__("asyncio").run(main())
"""


@pytest.fixture(scope="module")
def installed(pytestconfig):
    if not pytestconfig.getoption("--clients"):
        pytest.skip("--clients is not given: see docs/development.md")
    return Path(pytestconfig.getoption("--clients")).absolute()


@pytest.fixture
def server(tmp_path):
    with standing_in(write_model(tmp_path / "m.gguf"), context=CONTEXT, parallel=2) as stand_in:
        yield stand_in


@pytest.fixture
def run(installed, tmp_path):
    """Runs a command in a folder with one note, from an empty home, and returns all that it prints."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "note.txt").write_text(f"{SECRET}\n")
    path = [installed / "aider/bin", installed / "agents/bin", installed / "node_modules/.bin", os.environ["PATH"]]
    environment = OFFLINE | {"HOME": str(tmp_path), "PATH": ":".join(map(str, path)), "PWD": str(folder)}
    environment |= {"RIGTUNE_API_KEY": KEY, "OPENAI_API_KEY": KEY}

    def run(*command):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=folder, env=environment, timeout=300, **options).stdout

    return run


def ready_settings(client, server):
    return CLIENTS[client].write(Endpoint(server.url, "stand-in", CONTEXT, needs_key=True))


def reading_the_note(first_call, answer="The word is {}."):
    """Only a tool's result can have put the note into the prompt."""

    def script(prompt):
        if "<|start|>tools:" not in prompt:
            return "A title"
        if SECRET in prompt.partition("<|start|>tool:")[2]:
            return answer.replace("{}", SECRET)
        return "Nothing came." if "<|start|>tool:" in prompt else "<think>I must read it.</think>" + first_call

    return script


def assert_the_turn_came_back_as_written(server):
    first, second = (prompt for prompt in server.prompts if "<|start|>tools:" in prompt)
    assert second.startswith(first + "<think>I must read it.</think><tool_call>")


def aider(run, server, tmp_path, *arguments):
    known = tmp_path / "models.json"  # or it would download a list of models
    known.write_text(json.dumps({"openai/stand-in": {"litellm_provider": "openai", "mode": "chat"}}))
    command = f'{ready_settings("aider", server).strip()} {AIDER_FLAGS} "$@"'
    return run("bash", "-c", command, "aider", "--model-metadata-file", known, *arguments)


def codex(run, server, tmp_path, prompt):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(ready_settings("codex", server))
    switches = [f"--config={switch}=false" for switch in CODEX_SWITCHES.split()]
    return run("codex", "exec", "--skip-git-repo-check", *switches, prompt)


def opencode(run, server, tmp_path, prompt):
    (tmp_path / "project/opencode.json").write_text(ready_settings("opencode", server))
    return run("opencode", "run", prompt)


@pytest.mark.parametrize("model", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_openai_agents(installed, server, run, model):
    server.script = reading_the_note(call("read", path="note.txt"), '{"word": "{}"}')
    assert f"{SECRET} {SECRET}" in run(installed / "agents/bin/python", "-c", AGENT, f"{server.url}/v1", model)


def test_aider_edits_a_file(server, run, tmp_path):
    server.script = lambda prompt: "note.txt\n```\njam\n```\n" if SECRET in prompt else "Which note?"
    output = aider(run, server, tmp_path, "--message", "Change the word.", "note.txt")
    assert (tmp_path / "project/note.txt").read_text() == "jam\n", output


def test_codex(server, run, tmp_path):
    server.script = reading_the_note(call("exec_command", cmd="cat note.txt"))
    assert f"The word is {SECRET}." in codex(run, server, tmp_path, "Read the note.")
    assert_the_turn_came_back_as_written(server)


def test_opencode(server, run, tmp_path):
    server.script = reading_the_note(call("read", filePath="note.txt"))
    assert f"The word is {SECRET}." in opencode(run, server, tmp_path, "Read the note.")
    assert_the_turn_came_back_as_written(server)


def test_aider_knows_a_full_context(server, run, tmp_path):
    assert "has hit a token limit" in aider(run, server, tmp_path, "--message", "word " * (CONTEXT // 5))


def test_codex_knows_a_full_context(server, run, tmp_path):
    assert "ran out of room in the model's context" in codex(run, server, tmp_path, "word " * (CONTEXT // 5))


def test_opencode_compacts_on_a_full_context(server, run, tmp_path):
    (tmp_path / "project/long.txt").write_text(("word " * 100 + "\n") * 90)

    def script(prompt):
        if "<|start|>tools:" not in prompt:
            return "A summary"
        return "Compacted." if "A summary" in prompt else call("read", filePath="long.txt") * 2

    server.script = script
    assert "Compacted." in opencode(run, server, tmp_path, "Read the long note.")
    assert "failed" in [request.state for request in server.service.queue.listing().recent]
