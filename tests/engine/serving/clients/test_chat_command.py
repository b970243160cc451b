import json
import socket

import pytest

from rigtune import InputError, RigtuneError
from support.commands import events_in_process
from support.stand_in import KEY


def chat(server, *arguments, key=KEY):
    return events_in_process("chat", "--url", server.url, "--api-key", key, *arguments)


def test_reasoning_and_text_come_apart_with_the_servers_figures(server, tmp_path):
    server.script = "<think>Hm.</think>Grüß dich"
    earlier = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
    (tmp_path / "m.json").write_text(json.dumps(earlier, indent=1), encoding="utf-8-sig", newline="\r\n")
    *events, result = chat(server, "--messages", tmp_path / "m.json", "--prompt", "Three", "--temperature", 0)
    for kind, words in (("reasoning", "Hm."), ("text", "Grüß dich")):
        assert "".join(event["text"] for event in events if event["event"] == kind) == result[kind] == words
    assert "user: One</s><|start|>assistant: Two</s><|start|>user: Three" in server.prompts[0]
    assert server.questions[0].sampling.temperature == 0
    assert result["prompt_tokens"] == len(server.questions[0].prompt)
    assert result["finish_reason"] == "stop"
    assert result["decode_tps"] > 0
    assert server.service.queue.listing().recent[0].client == "Rigtune"


def test_thinking_can_be_turned_off_and_an_answer_cut(server):
    server.script = "Long answer"
    result = chat(server, "--prompt", "Hi", "--no-thinking", "-n", 4)[-1]
    assert (result["text"], result["finish_reason"], result["reasoning_seconds"]) == ("Long", "length", None)
    assert server.prompts[0].endswith("<think></think>")


def test_failures_name_their_cause(server, tmp_path):
    with pytest.raises(RigtuneError, match="wants its API key"):
        chat(server, "--prompt", "Hi", key="wrong")
    with pytest.raises(RigtuneError, match=r"refused \(400\).*context"):
        chat(server, "--prompt", "a" * 2000)
    (tmp_path / "m.json").write_text('[{"role": "user"}]')
    with pytest.raises(InputError, match="content"):
        chat(server, "--messages", tmp_path / "m.json")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(RigtuneError, match="No server answers"):
            events_in_process("chat", "--url", f"http://127.0.0.1:{unanswered.getsockname()[1]}", "--prompt", "Hi")
