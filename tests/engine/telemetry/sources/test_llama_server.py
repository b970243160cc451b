import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from rigtune.engine.telemetry.sources.llama_server import LlamaServer
from rigtune.engine.telemetry.sources.problem import SourceError


@pytest.fixture
def pages():
    """What a server in this process answers, by path: a text or a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = served.get(self.path, 501)
            page = 401 if served.get("key") not in (None, self.headers["Authorization"]) else page
            self.send_response(page if isinstance(page, int) else 200)
            self.end_headers()
            self.wfile.write(str(page).encode())

    served = {}
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield served
        server.shutdown()


def slots(task, read, decoded):
    slot = {"id": 0, "id_task": task, "n_prompt_tokens_processed": read, "next_token": [{"n_decoded": decoded}]}
    return json.dumps([slot, {"id": 1}])


def metrics(tokens, seconds, processing):
    values = {"prompt_tokens_total": 0, "prompt_seconds_total": 0, "requests_processing": processing}
    values |= {"tokens_predicted_total": tokens, "tokens_predicted_seconds_total": seconds}
    return "\n".join(f"# HELP llamacpp:{name} text\nllamacpp:{name} {value}" for name, value in values.items())


def test_slots_give_rates_during_a_request_and_across_requests(pages):
    server, rates = LlamaServer(psutil.Process()), []
    for pages["/slots"] in (slots(5, 100, 10), slots(5, 100, 30), slots(9, 40, 4), slots(9, 40, 4)):
        rates.append(server.read())
    assert rates[0].decode_tps is None and rates[1].prompt_tps == 0 < rates[1].decode_tps
    assert rates[2].decode_tps > 0
    assert rates[2].prompt_tps == pytest.approx(10 * rates[2].decode_tps) and rates[3].decode_tps == 0


def test_metrics_give_the_rate_of_requests_as_they_end(pages):
    server, rates = LlamaServer(psutil.Process()), []
    for pages["/metrics"] in (metrics(100, 5, 0), metrics(100, 5, 1), metrics(160, 7, 0)):
        rates.append(server.read().decode_tps)
    assert rates == [0, None, 30]


def test_a_server_that_may_sleep_is_not_woken(pages, monkeypatch):
    pages |= {"/slots": slots(1, 1, 1), "/metrics": metrics(1, 1, 0)}
    monkeypatch.setattr(psutil.Process, "cmdline", lambda self: ["llama-server", "--sleep-idle-seconds", "60"])
    assert "/metrics" in LlamaServer(psutil.Process()).read().source


def test_a_key_is_asked_for_and_used(pages, monkeypatch):
    pages |= {"key": "Bearer sesame", "/slots": slots(1, 1, 1)}
    with pytest.raises(SourceError, match="LLAMA_API_KEY"):
        LlamaServer(psutil.Process()).read()
    monkeypatch.setenv("LLAMA_API_KEY", "sesame")
    assert "/slots" in LlamaServer(psutil.Process()).read().source


def test_a_server_with_neither_page(pages):
    with pytest.raises(SourceError, match="--metrics"):
        LlamaServer(psutil.Process()).read()
