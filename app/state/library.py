"""What the Models page shows of the library, and how far each download has come."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal

from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.library.entries import Entry, Source
from rigtune.engine.library.naming import spelling_key
from rigtune.engine.model.unfinished import Transfer

Order = Literal["recent", "name", "speed", "size"]
ORDERS: dict[Order, str] = {
    "recent": "Recent first",
    "name": "By name",
    "speed": "Fastest first",
    "size": "Largest first",
}
_RATE_SECONDS = 5.0


def groups_of(entries: list[Entry], source: Source | None, order: Order) -> list[list[Entry]]:
    """A group for each model, with its smallest quant first. What cannot be read is the last group."""
    shown = [entry for entry in entries if source in (None, entry.source)]
    by_model: dict[str, list[Entry]] = {}
    for entry in sorted(shown, key=lambda entry: entry.tensor_bytes or 0):
        if not entry.error:
            by_model.setdefault(spelling_key(entry.model), []).append(entry)

    def rank(entry: Entry) -> float:
        if order == "recent":
            return float("inf") if entry.source == "hub" else entry.modified_at  # it is arriving now
        if order == "speed":
            return (entry.decode_tps or 0) if entry.fits else 0
        return (entry.tensor_bytes or 0) if order == "size" else 0

    groups = sorted(by_model.values(), key=lambda group: (-max(map(rank, group)), group[0].model.casefold()))
    flagged = [entry for entry in shown if entry.error]
    return [*groups, flagged] if flagged else groups


def counts_by_source(entries: list[Entry]) -> Counter[Source]:
    return Counter(entry.source for entry in entries)


def summary_of(entries: list[Entry], bytes_per_second: float | None, disturbed: bool) -> str:
    readable = [entry for entry in entries if not entry.error]
    if not readable:
        return ""
    models = counted(len({spelling_key(entry.model) for entry in readable}), "model")
    size = format_bytes(sum(entry.tensor_bytes or 0 for entry in readable))
    sentence = f"{models} in {counted(len(readable), 'quant')}, {size}."
    if not bytes_per_second:
        return f"{sentence} Speeds are predicted once this machine is measured."
    if disturbed:
        return f"{sentence} The machine was busy when measured, so predictions may be far too low."
    return f"{sentence} Predictions use this machine's measured {bytes_per_second / 1e9:.0f} GB/s."


@dataclass
class Download:
    transfer: Transfer
    entry: Entry | None = None  # as the hub's listing predicted it
    is_running: bool = False
    error: str = ""
    _recent: deque[tuple[float, int]] = field(default_factory=deque)  # seconds, and the bytes done by then

    def start(self) -> None:
        self.is_running = True
        self.error = ""
        self._recent.clear()

    def advance(self, transfer: Transfer, now_seconds: float) -> None:
        self.transfer = transfer
        self._recent.append((now_seconds, transfer.done_bytes))
        while len(self._recent) > 2 and now_seconds - self._recent[0][0] > _RATE_SECONDS:
            self._recent.popleft()

    @property
    def bytes_per_second(self) -> float | None:
        if not self.is_running or len(self._recent) < 2:
            return None
        first_seconds, first_bytes = self._recent[0]
        last_seconds, last_bytes = self._recent[-1]
        if last_bytes <= first_bytes or last_seconds <= first_seconds:
            return None
        return (last_bytes - first_bytes) / (last_seconds - first_seconds)
