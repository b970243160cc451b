"""Alternates the ways of using the GPUs on a mixture of experts, and prints the speeds as Markdown."""

import statistics
import sys
from collections import defaultdict

from support.commands import result_of

WAYS = {
    "CPU alone": [],
    "Experts on the CPU": ["--gpu-layers", "all", "--stream-from", "off"],
    "Streamed prompts": ["--gpu-layers", "all", "--stream-from", 512],
    "A cache of 10%": ["--gpu-layers", "all", "--stream-from", "off", "--expert-cache", "10%"],
    "All the VRAM": ["--gpu-layers", "auto", "--expert-cache", "auto"],
}
COLUMNS = ("Prompt tokens/s", "Decode tokens/s", "A token over the time to read its host weights", "PCIe GB/s")


def figures(model, flags, ceiling_bytes_per_second):
    decoding = result_of("bench", model, *flags, "-p", 0, "-n", 128, "--breakdown")
    prompting = result_of("bench", model, *flags, "-p", 512, "-n", 0)
    reading_seconds = sum(cost["read_bytes"] for cost in decoding["breakdown"]["decode"]) / ceiling_bytes_per_second
    return (
        prompting["prompt_tps"],
        decoding["decode_tps"],
        1 / decoding["decode_tps"] / reading_seconds if reading_seconds else None,
        prompting["gpu_work"] and prompting["gpu_work"]["pcie_bytes_per_s"] / 1e9,
    )


if __name__ == "__main__":
    ceiling = result_of("bandwidth")["total_bytes_per_second"]
    runs = defaultdict(list)
    for turn in range(3):
        for way in list(WAYS)[:: -1 if turn % 2 else 1]:
            runs[way].append(figures(sys.argv[1], WAYS[way], ceiling))
    print("| |", " | ".join(COLUMNS), "|\n" + "|---" * (1 + len(COLUMNS)) + "|")
    for way in WAYS:
        cells = [
            "" if None in column else f"{statistics.median(column):.2f}" for column in zip(*runs[way], strict=True)
        ]
        print(f"| {way} |", " | ".join(cells), "|")
