"""Reads /sys and /proc under a root, which may be a capture of another machine."""

import re
from pathlib import Path

from rigtune.engine.base.idlist import parse_ids

LIVE_ROOT = Path("/")


def text(path: Path) -> str | None:
    """Return a file's text, or None where the kernel does not offer it."""
    try:
        return path.read_text(errors="replace").strip(" \n\0")
    except OSError:
        return None


def number(path: Path) -> int | None:
    found = text(path)
    return int(found) if found and re.fullmatch(r"-?\d+", found) else None


def id_list(path: Path) -> tuple[int, ...] | None:
    found = text(path)
    return None if found is None else parse_ids(found)


def cpu_set(folder: Path, *names: str) -> tuple[int, ...] | None:
    """Read the first of `names` that exists: a list if it ends in `list`, else a hexadecimal mask."""
    for name in names:
        if (found := text(folder / name)) is None:
            continue
        if name.endswith("list"):
            return parse_ids(found)
        mask = int(found.replace(",", "") or "0", 16)
        return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)
    return None


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    """Return entries such as cpu0 and cpu1, by number."""
    entries = ((path.name.removeprefix(prefix), path) for path in folder.glob(f"{prefix}[0-9]*"))
    return dict(sorted((int(suffix), path) for suffix, path in entries if suffix.isdecimal()))


def byte_counts(path: Path) -> dict[str, int]:
    """Read a meminfo or a cgroup's memory.stat."""
    lines = re.findall(r"^(?:Node \d+ )?(\S+?):?\s+(\d+)( kB)?$", text(path) or "", re.MULTILINE)
    return {name: int(count) * (1024 if unit else 1) for name, count, unit in lines}
