"""Rounding and wording of quantities."""


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def format_bytes(size_bytes: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 2**power:
            return f"{size_bytes / 2**power:.1f} {unit}"
    return f"{size_bytes:.0f} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
