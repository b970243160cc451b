"""Measures four clients against one, and against llama-server's four slots, and what conversations reuse."""

import argparse
import json
import subprocess
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.against_peers import spread
from rigtune.engine.text.sample_text import prompt_text
from support.commands import free_port, result_of, serving, wait_until

CLIENTS = 4
TOKENS = 128
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with OPENER.open(request) as answer:
        return json.load(answer)


@contextmanager
def llama_server(program, path):
    port = free_port()
    threads = len(result_of("topology")["cores"])
    command = [program, "-m", path, "-np", CLIENTS, "-c", 8192, "-t", threads, "--host", "127.0.0.1", "--port", port]

    def is_ready():
        with suppress(OSError):
            return OPENER.open(f"http://127.0.0.1:{port}/health")

    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def tokens_per_second(url, clients, run):
    """By the clients' clock, with their short prompts."""

    def ask(client):
        body = {"prompt": f"Story {run}.{client}. Once", "max_tokens": TOKENS, "ignore_eos": True, "seed": client}
        return post(f"{url}/v1/completions", body)["usage"]["completion_tokens"]

    with ThreadPoolExecutor(clients) as pool:
        started = time.perf_counter()
        return sum(pool.map(ask, range(clients))) / (time.perf_counter() - started)


def reused_shares(url):
    """Three conversations take turns. Each opens with about 1,000 tokens, and adds 50 and an answer at each turn."""
    conversations = [[{"role": "system", "content": prompt_text(number, False, 4000)}] for number in range(3)]
    shares = []
    for turn in range(4):
        for messages in conversations:
            messages.append({"role": "user", "content": f"Explain: {prompt_text(10 + turn, True, 200)}"})
            answer = post(f"{url}/v1/chat/completions", {"messages": messages, "max_tokens": 48, "seed": turn})
            messages.append({"role": "assistant", "content": answer["choices"][0]["message"]["content"]})
            if turn:
                usage = answer["usage"]
                shares.append(usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"])
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    speeds = defaultdict(list)
    with (
        serving(options.model, "--no-profile", "--parallel", CLIENTS) as ours,
        llama_server(options.llama_cpp / "build/bin/llama-server", options.model) as theirs,
    ):
        sides = {"one": (ours.url, 1), "four": (ours.url, CLIENTS), "llama-server": (theirs, CLIENTS)}
        for run in range(options.runs):
            for name in list(sides)[:: -1 if run % 2 else 1]:
                speeds[name].append(tokens_per_second(*sides[name], run))
    for name, runs in speeds.items():
        ratios = [four / other for four, other in zip(speeds["four"], runs, strict=True)]
        print(f"{name}: {spread(runs, '.0f')} tokens/s. Four clients get {spread(ratios, '.2f')} times that")
    with serving(options.model, "--no-profile") as ours:
        print(f"Reused of each later prompt: {spread(reused_shares(ours.url), '.1%')}")


if __name__ == "__main__":
    main()
