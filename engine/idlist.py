"""Lists of CPU or node ids in the kernel's notation, such as `0-7,16-23`."""

import re
from collections.abc import Iterable
from itertools import groupby

MAX_ID = 8191  # the most CPUs that Linux can be built for


def parse_ids(text: str) -> tuple[int, ...]:
    """Return the sorted ids, or raise ValueError."""
    ids: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_ID:
            raise ValueError(f"{part[:40]!r} is not an id up to {MAX_ID} or a range such as 0-7")
        ids.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(ids))


def format_ids(ids: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(set(ids))), lambda pair: pair[1] - pair[0])]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
