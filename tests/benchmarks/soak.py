"""Mixed clients against a tiny model, a third of which hang up. Reports memory over time, and any leaked blocks."""

import argparse
import http.client
import json
import random
import string
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil

from support.commands import serving, wait_until
from support.stand_in import write_model

CLIENTS = 8
SERVER_FLAGS = ["--no-profile", "--threads", 1, "--parallel", 4, "--context", 2048, "--kv-pool", 4096]
SYSTEM = "You are one of several agents, which all have these instructions. " * 4
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
FUNCTION = {"name": "look", "parameters": SCHEMA}


def chat_request(turns, extra):
    extras = [
        {"n": 3, "logprobs": True},
        {"tools": [{"function": FUNCTION}], "tool_choice": "required", "parallel_tool_calls": False},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ]
    return "/v1/chat/completions", {"messages": [{"role": "system", "content": SYSTEM}, *turns]} | extra(extras)


def completions_request(turns, extra):
    return "/v1/completions", {"prompt": "\n".join(turn["content"] for turn in turns)} | extra([{"logprobs": 5}])


def responses_request(turns, extra):
    extras = [{"tools": [FUNCTION | {"type": "function", "strict": True}]}]
    return "/v1/responses", {"instructions": SYSTEM, "input": turns} | extra(extras)


def messages_request(turns, extra):
    extras = [{"tools": [{"name": "look", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}}]
    return "/v1/messages", {"system": SYSTEM, "messages": turns} | extra(extras)


def connect(url):
    return closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=120))


def ask(url, path, body, chance):
    """Return what became of the request."""
    with connect(url) as connection:
        if chance.random() < 1 / 3:
            connection.request("POST", path, json.dumps(body | {"max_tokens": -1, "ignore_eos": True}))
            time.sleep(chance.uniform(0, 0.15))  # while it is prepared, waits, is read or is written
            return "hung up"
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        reply = response.read()
    if b"maximum context length" in reply or b"prompt is too long" in reply:
        return "context full"
    if response.status != 200 or b"server_error" in reply or b"api_error" in reply:
        return f"FAILED with {response.status}: {reply[-200:]}"
    return "answered"


def converse(url, number, until, pause_seconds):
    chance = random.Random(number)
    make_request = (chat_request, completions_request, responses_request, messages_request)[number % 4]
    outcomes = Counter()
    turns = []

    def say(role):
        text = "".join(chance.choices(string.ascii_lowercase + " é", k=chance.randrange(20, 300)))
        turns.append({"role": role, "content": text})

    while time.monotonic() < until:
        say("user")
        path, body = make_request(turns, lambda extras: chance.choice([{}, *extras]))
        body |= {"stream": chance.random() < 0.7, "max_tokens": chance.randrange(1, 80)}
        outcome = ask(url, path, body, chance)
        outcomes[outcome] += 1
        say("assistant")
        if outcome == "context full":
            turns.clear()
        # All clients wake on the same beat, so that they meet in the queue and in the pool.
        time.sleep(pause_seconds - time.monotonic() % pause_seconds)
    return outcomes


def metrics_of(url):
    with connect(url) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    pairs = (line.removeprefix("rigtune_").split() for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def watch(process, minutes):
    """The resident memory includes the template's sandbox."""
    print("| Minute | Resident, MB | Open files | Threads | Cores |\n|---|---|---|---|---|", flush=True)
    process.cpu_percent()
    for sample in range(1, 13):
        time.sleep(minutes * 60 / 12)
        resident_bytes = sum(one.memory_info().rss for one in [process, *process.children(recursive=True)])
        cells = [f"{minutes * sample / 12:g}", f"{resident_bytes / 1e6:.1f}", process.num_fds(), process.num_threads()]
        print("|", " | ".join(map(str, cells)), f"| {process.cpu_percent() / 100:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--pause-seconds", type=float, default=1.5)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(write_model(Path(folder, "m.gguf")), *SERVER_FLAGS) as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        until = time.monotonic() + 60 * options.minutes
        clients = [pool.submit(converse, server.url, number, until, options.pause_seconds) for number in range(CLIENTS)]
        watch(psutil.Process(server.process.pid), options.minutes)
        outcomes = sum((client.result() for client in clients), Counter())
        wait_until(lambda: not any(metrics_of(server.url)[f"requests_{state}"] for state in ("processing", "deferred")))
        metrics = metrics_of(server.url)
    print(f"\nRequests: {dict(outcomes)}. Stopped in mid-answer: {metrics['requests_abandoned_total']:.0f}.")
    blocks = {state: int(metrics[f"kv_blocks_{state}"]) for state in ("running", "cached", "free")}
    leaked = int(metrics["kv_blocks"]) - blocks["cached"] - blocks["free"]
    print(f"Blocks at the end: {blocks}. Leaked: {leaked}.")
    sys.exit(bool(leaked or outcomes.keys() - {"answered", "hung up", "context full"}))


if __name__ == "__main__":
    main()
