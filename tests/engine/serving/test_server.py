"""What is alike for all routes, and llama-server's own."""

import json
import threading

import msgspec
import pytest

from rigtune.engine.serving import replies
from support.commands import wait_until
from support.stand_in import KEY

HI = {"messages": [{"role": "user", "content": "Hi"}]}
ANSWERING = {"/v1/chat/completions": HI, "/v1/responses": {"input": "Hi"}, "/v1/messages": HI}


@pytest.fixture
def held(server):
    """Holds the engine at the end of each prompt, until it is set."""
    release = threading.Event()
    server.script = lambda prompt: "Done" if release.wait(60) else ""
    yield release
    release.set()


def test_every_route_checks_the_key_and_the_origin(server):
    routes = server.service.server.config.app.routes
    assert len(routes) > 10
    for route in routes:
        body = {} if "POST" in route.methods else None
        is_anthropic = route.path.startswith("/v1/messages")
        status, refusal = server.ask(route.path, body, Origin="https://example.org")
        assert (status, refusal["error"]["type"] == "permission_error") == (403, is_anthropic)
        status, refusal = server.ask(route.path, body, **{"x-api-key": KEY[:-1]})
        if not route.path.endswith("/health"):
            assert (status, refusal["error"]["type"] == "authentication_error") == (401, is_anthropic)


@pytest.mark.parametrize(
    ("path", "sign"),
    [
        ("/v1/chat/completions", b": keep-alive\n"),
        ("/v1/responses", b"event: response.in_progress\n"),
        ("/v1/messages", b"event: ping\n"),
    ],
)
def test_a_stream_is_kept_alive_while_the_engine_is_silent(server, held, monkeypatch, path, sign):
    monkeypatch.setattr(replies, "KEEP_ALIVE_SECONDS", 0.01)
    with server.send(path, ANSWERING[path] | {"stream": True}) as connection:
        response = connection.getresponse()
        signs = (line for line in response if line == sign)
        assert [next(signs) for _ in range(3)] == [sign] * 3
        held.set()
        assert b'"D' in response.read()


def test_a_whole_reply_is_kept_alive_too(server, held, monkeypatch):
    monkeypatch.setattr(replies, "WHOLE_REPLY_PATIENCE_SECONDS", 0.01)
    with server.send("/v1/messages", HI) as connection:
        response = connection.getresponse()
        assert response.read(1) == b"\n"
        held.set()
        assert json.loads(response.read())["content"] == [{"type": "text", "text": "Done"}]


@pytest.mark.parametrize("path", ANSWERING)
def test_a_failure_of_the_engine_reaches_the_client_and_the_server_goes_on(server, path):
    server.script = lambda prompt: 1 / 0
    status, body = server.ask(path, ANSWERING[path])
    assert status == 500 and "ZeroDivisionError" in body["error"]["message"]
    with server.send(path, ANSWERING[path] | {"stream": True}) as connection:
        last = json.loads(connection.getresponse().read().rpartition(b"data: ")[2])
    assert "ZeroDivisionError" in last.get("response", last)["error"]["message"]
    server.script = "Well"
    assert server.ask(path, ANSWERING[path])[0] == 200


def test_requests_are_listed_with_their_figures_and_none_of_their_text(server, held):
    listing = server.service.queue.listing
    with server.send("/v1/completions", {"prompt": "secret"}) as first:
        wait_until(lambda: server.prompts)
        (running,) = listing().running
        assert (running.protocol, running.state, running.prompt_tokens) == ("completions", "reading", 7)
        with server.send("/v1/messages", HI):
            (waiting,) = wait_until(lambda: listing().waiting)
        wait_until(lambda: not listing().waiting)
        held.set()
        first.getresponse().read()
    answered, abandoned = listing().recent[:2]
    assert (abandoned.number, abandoned.state, abandoned.prompt_tps) == (waiting.number, "abandoned", None)
    assert (answered.number, answered.state, answered.generated_tokens) == (running.number, "answered", 4)
    assert answered.read_tokens == 7 and answered.prompt_tps > 0 and answered.decode_tps > 0
    wait_until(lambda: server.events[-1] == listing())
    assert b"secret" not in msgspec.json.encode(server.events)


def test_tokenize_and_detokenize(server):
    def tokens(**fields):
        return server.ask("/tokenize", {"content": "é <|start|>"} | fields)[1]["tokens"]

    assert [token["piece"] for token in tokens(with_pieces=True)] == [[0xC3], [0xA9], " ", "<|start|>"]
    assert tokens(add_special=True) == [1, *tokens()]
    assert len(tokens(parse_special=False)) == len("é <|start|>".encode())
    assert tokens(content=None) == []
    assert server.ask("/detokenize", {"tokens": tokens()}) == (200, {"content": "é <|start|>"})
    assert server.ask("/detokenize", {"tokens": [10**6]})[0] == 400
    assert server.ask("/tokenize", {"content": "a" * 2**22})[0] == 400


def test_props(server):
    props = server.ask("/props")[1]
    settings = props["default_generation_settings"]
    assert (props["total_slots"], settings["n_ctx"], settings["params"]["temperature"]) == (2, 1000, 0.6)
    assert props["model_path"].endswith(".gguf") and props["eos_token"] == "</s>"
