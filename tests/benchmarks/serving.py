"""Times the server from outside: four clients, reuse in conversations, and a request's and a stream's cost."""

import argparse
import json
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.against_peers import spread
from benchmarks.soak import connect, metrics_of
from rigtune.engine.text.sample_text import prompt_text
from support.commands import free_port, serving
from support.llama import asking

TOKENS = 128
TOPICS = ["a lighthouse", "the history of glass", "sorting algorithms", "a long winter"]
# The server, with another least time between two sends of a stream.
WITH_SEND_SECONDS = (
    "from rigtune.app import entry; from rigtune.engine.serving.queueing import queued_request; "
    "queued_request._SEND_SECONDS = {}; entry.main()"
)


def stream_a_story(url, topic):
    messages = [{"role": "user", "content": f"Write about {topic}."}]
    body = {"messages": messages, "max_tokens": TOKENS, "ignore_eos": True, "stream": True, "seed": 1}
    with connect(url) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        chunks = [json.loads(line[5:]) for line in connection.getresponse() if line.startswith(b"data: {")]
    assert chunks[-1]["timings"]["predicted_n"] == TOKENS


def summed_tps(url, clients):
    """From the first request to the last token."""
    with ThreadPoolExecutor(clients) as pool:
        started = time.perf_counter()
        list(pool.map(stream_a_story, [url] * clients, TOPICS))
        return clients * TOKENS / (time.perf_counter() - started)


def alternate(cases, repeats):
    """Return the speeds of each case, which is an address and a number of clients."""
    for url, clients in cases.values():
        summed_tps(url, clients)
    speeds = defaultdict(list)
    for repeat in range(repeats):
        for name in list(cases)[:: -1 if repeat % 2 else 1]:
            speeds[name].append(summed_tps(*cases[name]))
    for name, runs in speeds.items():
        print(f"{name}: {spread(runs, '.0f')} tokens/s")
    return speeds


def print_ratio(speeds, above, below):
    ratios = [first / second for first, second in zip(speeds[above], speeds[below], strict=True)]
    print(f"{above} / {below}: {spread(ratios, '.2f')}")


def clients(path, options):
    port = free_port()
    peer = [options.llama_cpp / "build/bin/llama-server", "-m", path, "-np", "4", "-c", "8192", "--port", str(port)]
    peer += ["--threads", options.threads, "-fa", options.flash_attention]
    with serving(path, "--no-profile", "--parallel", 4, "--threads", options.threads) as server, asking(peer, port):
        cases = {"One": (server.url, 1), "Four": (server.url, 4), "llama-server's four": (f"127.0.0.1:{port}", 4)}
        speeds = alternate(cases, options.repeats)
    print_ratio(speeds, "Four", "One")
    print_ratio(speeds, "Four", "llama-server's four")


def sends(path, options):
    cases = {}
    with ExitStack() as servers:
        for name, seconds in (("every 60 ms", 0.06), ("every token", 0)):
            program = [sys.executable, "-P", "-c", WITH_SEND_SECONDS.format(seconds)]
            flags = ["--no-profile", "--parallel", 4, "--threads", options.threads]
            url = servers.enter_context(serving(path, *flags, program=program)).url
            cases |= {f"{count} sent {name}": (url, count) for count in (1, 4)}
        speeds = alternate(cases, options.repeats)
    for count in (1, 4):
        print_ratio(speeds, f"{count} sent every 60 ms", f"{count} sent every token")


def first_token(url, path, body, sign):
    """Return the seconds until it came, and those of them that the engine spent on the prompt's new tokens."""
    before = metrics_of(url)["prompt_seconds_total"]
    data = json.dumps(body | {"stream": True, "max_tokens": 2, "ignore_eos": True, "logit_bias": [["Yes", 100]]})
    with connect(url) as connection:
        started = time.perf_counter()
        connection.request("POST", path, data)
        response = connection.getresponse()
        next(line for line in response if sign in line)
        seconds = time.perf_counter() - started
        response.read()
    return seconds, metrics_of(url)["prompt_seconds_total"] - before


def overhead(path, options):
    """An agent's conversation of about 6,000 tokens, of which each request adds a short turn."""
    turns = [
        {"role": ("user", "assistant")[number % 2], "content": prompt_text(number, False, 600)} for number in range(40)
    ]
    routes = {"/v1/chat/completions": "messages", "/v1/responses": "input", "/v1/messages": "messages"}
    with serving(path, "--no-profile", "--threads", options.threads) as server:
        for route, key in routes.items():
            times = []
            for number in range(4 * options.repeats + 1):
                body = {key: [*turns, {"role": "user", "content": f"Is {number} right for {route}?"}]}
                times.append(first_token(server.url, route, body, b"Yes"))
            totals = [1000 * total for total, _ in times[1:]]
            overheads = [1000 * (total - reading) for total, reading in times[1:]]
            print(
                f"{route}: first token after {spread(totals, '.1f')} ms, of which overhead {spread(overheads, '.1f')}"
            )
        metrics = metrics_of(server.url)
    print(f"Tokens in a prompt: {metrics['prompt_tokens_total'] / metrics['requests_answered_total']:.0f}")


def reuse(path, options):
    """Three conversations take turns. Each opens with about 1,000 tokens, and adds 50 and an answer at each turn."""
    conversations = [[{"role": "system", "content": prompt_text(number, False, 4000)}] for number in range(3)]
    shares = []
    with serving(path, "--no-profile", "--threads", options.threads) as server, connect(server.url) as connection:
        for turn in range(4):
            for messages in conversations:
                messages.append({"role": "user", "content": f"Explain: {prompt_text(10 + turn, True, 200)}"})
                body = {"messages": messages, "max_tokens": 48, "seed": turn}
                connection.request("POST", "/v1/chat/completions", json.dumps(body))
                answer = json.load(connection.getresponse())
                messages.append({"role": "assistant", "content": answer["choices"][0]["message"]["content"]})
                if turn:
                    usage = answer["usage"]
                    shares.append(usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"])
    print(f"Reused of each later prompt: {spread(shares, '.1%')}")


def main():
    parts = {part.__name__: part for part in (clients, overhead, reuse, sends)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--model", default="smollm2-Q8_0")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--flash-attention", default="off", help="the peer's; off is its faster way on few cores")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.models / f"{options.model}.gguf", options)


if __name__ == "__main__":
    main()
