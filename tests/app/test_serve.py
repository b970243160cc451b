import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.commands import refusal_of, result_of, serving
from support.models import write_scripted_model

HELLO = {"model": "any", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 20, "temperature": 0}
ENDLESS = {"prompt": "hello", "ignore_eos": True}


@pytest.fixture(scope="module")
def server(chat_model):
    with serving(chat_model, "--no-profile", "--context", 60_000, "--queue", 3, "--api-key", "sesame") as started:
        yield started


@pytest.fixture
def client(server):
    with client_of(server) as opened:
        yield opened


def client_of(server):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame", max_retries=0, http_client=direct)


def send(server, path, body=None, **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    text = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, text, {"Authorization": "Bearer sesame"} | headers)
    return closing(connection)


def ask(server, path, body=None, **headers):
    with send(server, path, body, **headers) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def wait_for(server, **wanted):
    deadline = time.monotonic() + 30
    while True:
        families = text_string_to_metric_families(ask(server, "/metrics")[1])
        now = {sample.name.removeprefix("rigtune_"): sample.value for f in families for sample in f.samples}
        if wanted.items() <= now.items():
            return now
        assert time.monotonic() < deadline, now
        time.sleep(0.01)


def test_four_clients_at_once_get_what_run_gives(client, chat_model):
    def chat(stream):
        if not stream:
            return client.chat.completions.create(**HELLO).choices[0].message.content
        return "".join(c.choices[0].delta.content or "" for c in client.chat.completions.create(**HELLO, stream=True))

    expected = result_of("run", chat_model, "--prompt", "hello", "-n", 20, "--temperature", 0)["text"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(chat, [True, False] * 4)) == [expected] * 8
    assert [model.id for model in client.models.list()] == ["Tiny <b>chat</b>"]


def test_with_two_sequences_a_request_is_answered_beside_an_endless_one(chat_model, client):
    expected = client.chat.completions.create(**HELLO).choices[0].message.content
    flags = ["--no-profile", "--context", 60_000, "--parallel", 2, "--queue", 0, "--api-key", "sesame"]
    with serving(chat_model, *flags) as server, client_of(server) as beside:
        with send(server, "/v1/completions", ENDLESS):
            wait_for(server, requests_processing=1)
            assert beside.chat.completions.create(**HELLO).choices[0].message.content == expected
            with send(server, "/v1/completions", ENDLESS):
                wait_for(server, requests_processing=2, requests_deferred=0)
                assert ask(server, "/v1/completions", ENDLESS)[0] == 429
        wait_for(server, requests_processing=0, requests_abandoned_total=2, requests_answered_total=1)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_report_usage_timings_and_reuse(client):
    asked = {
        "model": "any",
        "prompt": list(range(3, 203)),
        "max_tokens": 5,
        "seed": 1,
        "extra_body": {"ignore_eos": True},
    }
    whole = client.completions.create(**asked)
    *chunks, last = client.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "length"
    assert (last.usage.prompt_tokens, last.usage.completion_tokens, last.usage.total_tokens) == (200, 5, 205)
    assert (whole.timings["prompt_n"], last.timings["prompt_n"], last.timings["cache_n"]) == (200, 1, 199)


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/v1/chat/completions", "{", {}, 400, "malformed"),
        ("/v1/chat/completions", "[" * 10**5, {}, 400, "malformed"),
        ("/v1/chat/completions", HELLO | {"best_of": 2}, {}, 400, "'best_of'"),
        ("/v1/chat/completions", HELLO | {"response_format": {"type": "xml"}}, {}, 400, "response_format"),
        ("/v1/chat/completions", HELLO | {"tool_choice": "required"}, {}, 400, "no tool to call"),
        (
            "/v1/chat/completions",
            HELLO | {"tools": [{"type": "function", "function": {"name": "f"}}]},
            {},
            400,
            "no known format",
        ),
        ("/v1/chat/completions", HELLO | {"top_p": 2}, {}, 400, "top_p"),
        (
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            {},
            400,
            "image",
        ),
        ("/v1/completions", {"prompt": "a " * 40_000}, {}, 400, "length is 60000"),
        ("/v1/completions", {"prompt": ["a", "b"]}, {}, 400, "one prompt"),
        ("/v1/completions", {"prompt": [10**6]}, {}, 400, "from 0 to"),
        ("/v1/completions", {"prompt": "a", "logit_bias": {"-1": 1}}, {}, 400, "from 0 to"),
        ("/v1/completions", "{", {"Content-Length": str(2**30)}, 413, "8 MiB"),
        ("/v1/models", None, {"Authorization": "Bearer é"}, 401, "key"),
        ("/health", None, {"Origin": "https://example.org"}, 403, "web pages"),
        ("/v1/embeddings", {}, {}, 404, "/v1/embeddings"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_and_the_server_goes_on(server, path, body, headers, status, cause):
    answer = ask(server, path, body, **headers)
    assert answer[0] == status and cause in json.loads(answer[1])["error"]["message"]
    assert (
        ask(server, "/v1/completions", {"prompt": "a", "max_tokens": 1, "n": 1, "user": "me", "stop": None})[0] == 200
    )


def test_a_chat_in_llama_servers_words_is_cut_at_its_limit(server):
    fields = {"n_predict": 8, "ignore_eos": True, "top_k": 40.0, "logit_bias": [], "keep_alive": "5m", "stop": None}
    status, body = ask(server, "/v1/chat/completions", HELLO | fields)
    assert (status, json.loads(body)["usage"]["completion_tokens"]) == (200, 8)


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_has_a_limit_and_a_client_that_leaves_frees_its_place(server, stream):
    abandoned = wait_for(server, requests_processing=0)["requests_abandoned_total"]
    with send(server, "/v1/completions", ENDLESS | {"stream": stream}):
        wait_for(server, requests_processing=1)
        with send(server, "/v1/completions", ENDLESS), send(server, "/v1/completions", ENDLESS):
            with send(server, "/v1/completions", ENDLESS):
                wait_for(server, requests_deferred=3)
                assert ask(server, "/v1/completions", ENDLESS)[0] == 429
            wait_for(server, requests_deferred=2)
        wait_for(server, requests_deferred=0)
    wait_for(server, requests_processing=0, requests_abandoned_total=abandoned + 1)


def test_reasoning_calls_stops_and_split_characters(tmp_path):
    script = ["<think>", "Hm", "</think>", "<0xE2>", "<0x82>", "<0xAC>", "▁ST", "OP"]
    script += ["<tool_call>", '{"name":"pay","arguments":{"sum":1}}', "</tool_call>"]
    tools = [{"type": "function", "function": {"name": "pay", "parameters": {"type": "object"}}}]
    with serving(write_scripted_model(tmp_path / "m.gguf", script)) as server, client_of(server) as client:
        cut = client.chat.completions.create(**HELLO, stop=["STOP"]).choices[0]
        assert (cut.message.reasoning_content, cut.message.content, cut.finish_reason) == ("Hm", "€ ", "stop")
        with client.chat.completions.stream(**HELLO, tools=tools) as stream:
            streamed = stream.get_final_completion()
        for choice in (client.chat.completions.create(**HELLO, tools=tools).choices[0], streamed.choices[0]):
            (call,) = choice.message.tool_calls
            assert (choice.message.content, choice.finish_reason) == ("€ STOP", "tool_calls")
            assert (call.function.name, json.loads(call.function.arguments)) == ("pay", {"sum": 1})
        turns = [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "done"}]
        assert client.chat.completions.create(**HELLO | {"messages": HELLO["messages"] + turns}, tools=tools).choices
        assert ask(server, "/health", Host="example.org")[0] == 403


def test_behind_a_proxy_any_name_is_answered_and_a_stop_ends_answers_and_the_process(chat_model):
    with (
        serving(chat_model, "--context", 60_000, "--behind-proxy") as server,
        send(server, "/v1/completions", ENDLESS, Host="workstation:8080") as connection,
    ):
        wait_for(server, requests_processing=1)
        server.process.terminate()
        assert (connection.getresponse().status, server.process.wait(30)) == (503, 0)


def test_the_address_is_checked_before_the_model():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal_of("serve", "absent.gguf", "--port", port)
    assert "--api-key" in refusal_of("serve", "absent.gguf", "--host", "0.0.0.0")
