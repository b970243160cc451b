import ast
import json
import subprocess
import tomllib

import pytest

from rigtune import InputError
from rigtune.engine.serving.clients.settings import CLIENTS, Endpoint, tunnel_command
from support.commands import events_in_process
from support.stand_in import KEY

NAME = """a'b"c\\ $(echo x) `echo y` {key} é😀 # ]"""
ODD = Endpoint("http://[::1]:8080", NAME + "\n\x1b", 32768, needs_key=True)
SHOWN = NAME + "  "


@pytest.mark.parametrize("client", ["openai", "anthropic", "openai-agents"])
def test_a_name_stays_a_string_in_python(client):
    tree = ast.parse(CLIENTS[client].write(ODD))
    assert {SHOWN, "RIGTUNE_API_KEY"} <= {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def test_a_name_stays_one_word_in_a_shell(tmp_path):
    (tmp_path / "aider").write_text('#!/bin/sh\nprintf "%s\\n" "$OPENAI_API_BASE" "$OPENAI_API_KEY" "$2"\n')
    (tmp_path / "aider").chmod(0o755)
    environment = {"PATH": str(tmp_path), "RIGTUNE_API_KEY": "a b"}
    printed = subprocess.check_output(["/bin/sh", "-c", CLIENTS["aider"].write(ODD)], env=environment, text=True)
    assert printed.splitlines() == ["http://[::1]:8080/v1", "a b", f"openai/{SHOWN}"]
    assert tunnel_command("-x;y", 80) == "ssh -N -L 80:127.0.0.1:80 -- '-x;y'"


def test_a_name_stays_a_string_in_a_config():
    codex = tomllib.loads(CLIENTS["codex"].write(ODD))
    assert (codex["model"], codex["model_context_window"]) == (SHOWN, 32768)
    text = CLIENTS["opencode"].write(Endpoint(ODD.url, '"{file:notes}', 32768))
    assert "{file:" not in text
    assert json.loads(text)["provider"]["rigtune"]["models"]['"(file:notes)']["limit"]["context"] == 32768


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_printed_program_gets_an_answer(server, client, monkeypatch, capsys):
    monkeypatch.setenv("RIGTUNE_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    server.script = "<think>Hm.</think>Good day"
    program = events_in_process("connect", client, "--url", f"{server.url}/v1/")[-1]["text"]
    assert '"stand-in"' in program
    assert KEY not in program
    exec(program, {})
    assert capsys.readouterr().out == "Good day\n"


def test_the_context_comes_from_the_server_or_from_a_flag(server):
    asked = events_in_process("connect", "codex", "--url", server.url, "--api-key", KEY)[-1]
    assert tomllib.loads(asked["text"])["model_context_window"] == 1000
    told = events_in_process("connect", "codex", "--url", server.url, "--model", "m", "--context", 9)[-1]
    assert tomllib.loads(told["text"])["model_context_window"] == 9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["adier"], "aider"),
        (["aider", "--url", "127.0.0.1:8080"], "not a server's address"),
        (["aider", "--url", "http://127.0.0.1:port"], "not a server's address"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        events_in_process("connect", *arguments, "--model", "m")
