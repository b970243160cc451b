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
        if found := [(held.find(marker), marker) for marker in markers if marker in held]:
            at, marker = min(found)
            self._held = held[at + len(marker) :]
            return held[:at], marker
        tails = range(max(0, len(held) - max(map(len, markers), default=0)), 0 if final else len(held))
        at = next((at for at in tails if any(marker.startswith(held[at:]) for marker in markers)), len(held))
        self._held = held[at:]
        return held[:at], None
