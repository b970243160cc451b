"""The server's counters in Prometheus's text format."""

from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.request_queue import RequestQueue


def exposition(queue: RequestQueue, runner: Runner) -> str:
    totals = queue.totals
    metrics = [
        ("tokens_evaluated_total", "Tokens evaluated, as they are.", sum(runner.evaluated_tokens.values())),
        ("prompt_tokens_total", "Tokens in the prompts of finished answers.", totals["prompt_tokens"]),
        ("prompt_tokens_reused_total", "Those that were in the context already.", totals["reused_tokens"]),
        ("prompt_seconds_total", "Time spent reading the others.", totals["prompt_seconds"]),
        ("tokens_predicted_total", "Tokens in finished answers.", totals["generated_tokens"]),
        ("tokens_predicted_seconds_total", "Time spent writing them.", totals["decode_seconds"]),
        ("requests_answered_total", "Finished answers.", totals["answered"]),
        ("requests_abandoned_total", "Answers whose client left.", totals["abandoned"]),
        ("requests_processing", "Requests being answered.", queue.answering),
        ("requests_deferred", "Requests that wait.", queue.waiting),
        ("context_tokens", "Tokens in the contexts.", runner.sequences.usage().tokens),
    ]
    lines = []
    for name, meaning, value in metrics:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines.append(f"# HELP rigtune_{name} {meaning}\n")
        lines.append(f"# TYPE rigtune_{name} {kind}\n")
        lines.append(f"rigtune_{name} {value}\n")
    return "".join(lines)
