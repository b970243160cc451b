"""Lists of CPU or node ids in the kernel's notation, such as `0-7,16-23`."""

import re
from collections.abc import Iterable

MAX_ID = 8191  # the most CPUs that Linux can be built for


def parse_ids(text: str) -> tuple[int, ...]:
    """Return the sorted ids, or raise ValueError."""
    ids: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] > MAX_ID:
            raise ValueError(f"{part[:40]!r} is not an id up to {MAX_ID} or a range such as 0-7")
        ids.update(span)
    return tuple(sorted(ids))


def format_ids(ids: Iterable[int]) -> str:
    runs: list[list[int]] = []  # of consecutive ids
    for number in sorted(set(ids)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
