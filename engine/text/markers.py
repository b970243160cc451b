"""Finds markers in text that arrives in pieces."""

from collections.abc import Collection


class MarkerScanner:
    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> None:
        self._held += text

    def take(self, markers: Collection[str], final: bool) -> tuple[str, str | None]:
        """Return the text before the first marker, and that marker. Text that may be the start of one is held back."""
        held = self._held
        found = [(held.find(marker), marker) for marker in markers if marker in held]
        if found:
            at, marker = min(found)
            self._held = held[at + len(marker) :]
            return held[:at], marker
        at = len(held) if final else _start_of_partial_marker(held, markers)
        self._held = held[at:]
        return held[:at], None


def _start_of_partial_marker(text: str, markers: Collection[str]) -> int:
    """Return where the text's end could be a marker's start, or else the text's length."""
    longest = max(map(len, markers), default=0)
    for at in range(max(0, len(text) - longest), len(text)):
        if any(marker.startswith(text[at:]) for marker in markers):
            return at
    return len(text)
