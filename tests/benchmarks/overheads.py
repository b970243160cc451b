"""Measures what serving, and the expert cache's policy, take from decoding."""

import json
import sys
import time
import urllib.request
from pathlib import Path

from benchmarks.against_peers import spread
from rigtune import Settings
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.sample_text import sample_tokens
from support.commands import result_of, serving

PAIRS, TOKENS = 15, 128


def streamed_tps(url, seed):
    """By the client's clock, from the first token to the last, with the default sampling."""
    body = {"prompt": "Once upon a time", "max_tokens": TOKENS + 1, "ignore_eos": True, "stream": True, "seed": seed}
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{url}/v1/completions", json.dumps(body).encode()
    ) as answer:
        arrivals = [time.perf_counter() for line in answer if line.startswith(b"data: {")]
    return TOKENS / (arrivals[-1] - arrivals[0])


def served_over_bench(path):
    ratios = []
    with serving(path, "--no-profile") as server:
        streamed_tps(server.url, 0)
        for pair in range(PAIRS):
            speeds = {}
            for side in ("served", "bench")[:: -1 if pair % 2 else 1]:
                if side == "served":
                    speeds[side] = streamed_tps(server.url, pair)
                else:
                    speeds[side] = result_of("bench", path, "-p", 0, "-n", TOKENS, "-r", 1)["decode_tps"]
            ratios.append(speeds["served"] / speeds["bench"])
    return ratios


def policy_share(path):
    model, spent = open_model(path), []
    with Runner(model, Settings(expert_cache="25%", gpus="none")) as runner:
        after_batch = runner.expert_cache.after_batch

        def timed(decoded_tokens):
            started = time.perf_counter()
            after_batch(decoded_tokens)
            spent.append(time.perf_counter() - started)

        runner.expert_cache.after_batch = timed
        tokens = sample_tokens(model, runner.plan.logits.columns, 4 * TOKENS)[0]
        sequence = runner.sequences.acquire()
        started = time.perf_counter()
        for token in tokens:
            runner.evaluate(sequence, [token])
        return sum(spent) / (time.perf_counter() - started)


if __name__ == "__main__":
    print(f"Served decode speed over bench's: {spread(served_over_bench(Path(sys.argv[1])), '.0%')}")
    print(f"The cache policy's share of decode time: {policy_share(Path(sys.argv[1])):.2%}")
