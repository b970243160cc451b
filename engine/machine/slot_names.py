"""What the names that boards give to memory slots and sensors tell of sockets and channels."""

import re

_SOCKET = re.compile(r"(?<![A-Z])(?:CPU|PROC|P|SOCKET)[ _]?(\d)(?!\d)", re.IGNORECASE)
_CHANNEL_IN_LOCATOR = re.compile(r"DIMM[ _]?(?:P\d_)?([A-Z])\d", re.IGNORECASE)
_CHANNEL_NAMED = re.compile(r"((?:(?:NODE|CONTROLLER)[ _]?\d+[ _-])?CHANNEL[ _]?[A-Z\d])", re.IGNORECASE)


def sockets_named(names: list[str]) -> list[int | None]:
    """Return each name's socket, from 0. A board counts from 1 unless one of its names says 0."""
    numbers = [int(found[1]) if (found := _SOCKET.search(name)) else None for name in names]
    first = 0 if 0 in numbers else 1
    return [None if number is None else number - first for number in numbers]


def channel_named(locator: str, bank: str) -> str | None:
    if lettered := _CHANNEL_IN_LOCATOR.search(locator):
        return lettered[1].upper()
    named = _CHANNEL_NAMED.search(f"{locator} {bank}")
    return re.sub(r"(?i)^CHANNEL[ _]?", "", named[1]) if named else None
