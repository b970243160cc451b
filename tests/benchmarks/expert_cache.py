"""Alternates decoding with the cache off and at three sizes, on a GPU, and prints the speeds as Markdown."""

import statistics
import sys
from collections import defaultdict

from support.commands import result_of

SIZES = ("off", "10%", "50%", "100%")
EXPERT_STEPS = ("GPU submit", "expert gate, up", "expert down", "GPU wait", "expert sum")


def figures(model, size):
    result = result_of("bench", model, "--threads", 2, "--expert-cache", size, "-n", 256, "--breakdown")
    costs = [cost for cost in result["breakdown"]["decode"] if cost["name"] in EXPERT_STEPS]
    milliseconds = 1000 * sum(cost["busy_seconds"] + cost["waiting_seconds"] for cost in costs)
    return (
        result["prompt_tps"],
        result["decode_tps"],
        100 * result["experts"]["hit_rate"] * (size != "off"),
        milliseconds,
    )


if __name__ == "__main__":
    runs = defaultdict(list)
    for turn in range(3):
        for size in SIZES[:: -1 if turn % 2 else 1]:
            runs[size].append(figures(sys.argv[1], size))
    print("| Cache | Prompt tokens/s | Decode tokens/s | Hits, % | Expert phase, ms a token |\n" + "|---" * 5 + "|")
    for size in SIZES:
        print(
            f"| {size} |",
            " | ".join(f"{statistics.median(column):.1f}" for column in zip(*runs[size], strict=True)),
            "|",
        )
