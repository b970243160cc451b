"""What the server tells of its work: counters in Prometheus's text format, and the list of its requests."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rigtune.engine.base.events import Report, Requests
from rigtune.engine.base.watching import watching
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.queueing.request_queue import RequestQueue


def exposition(queue: RequestQueue, runner: Runner) -> str:
    totals = queue.totals
    listing = queue.listing()
    pool = runner.sequences.usage()
    metrics = [
        ("tokens_evaluated_total", "Tokens evaluated, as they are.", sum(runner.evaluated_tokens.values())),
        ("prompt_tokens_total", "Tokens in the prompts of finished answers.", totals["prompt_tokens"]),
        ("prompt_tokens_reused_total", "Those that were in the context already.", totals["reused_tokens"]),
        ("prompt_seconds_total", "Time spent reading the others.", totals["prompt_seconds"]),
        ("tokens_predicted_total", "Tokens in finished answers.", totals["generated_tokens"]),
        ("tokens_predicted_seconds_total", "Time spent writing them.", totals["decode_seconds"]),
        ("requests_answered_total", "Finished answers.", totals["answered"]),
        ("requests_abandoned_total", "Answers whose client left.", totals["abandoned"]),
        ("requests_processing", "Requests being answered.", len(listing.running)),
        ("requests_deferred", "Requests that wait.", len(listing.waiting)),
        ("context_tokens", "Tokens in the contexts.", pool.tokens),
        ("kv_blocks_running", "KV blocks that running answers hold.", pool.blocks.running),
        ("kv_blocks_cached", "KV blocks that only the prefix cache holds.", pool.blocks.cached),
        ("kv_blocks_free", "KV blocks that are free.", pool.blocks.free),
        ("kv_blocks", "KV blocks in the pool.", pool.blocks.total),
    ]
    lines = []
    for name, meaning, value in metrics:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines.append(f"# HELP rigtune_{name} {meaning}\n")
        lines.append(f"# TYPE rigtune_{name} {kind}\n")
        lines.append(f"rigtune_{name} {value}\n")
    return "".join(lines)


@contextmanager
def reporting_requests(queue: RequestQueue, report: Report, interval_seconds: float = 1.0) -> Iterator[None]:
    """From a thread of its own, since whoever reads the reports may be slow."""

    def watch(stopped: threading.Event) -> None:
        shown = Requests([], [], [])
        while not stopped.wait(interval_seconds):
            listing = queue.listing()
            if listing != shown:
                report(listing)
                shown = listing

    with watching(watch):
        yield
