"""What is known of the server that the window has started."""

import time
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from rigtune.engine.base.events import Event, ExpertRates, ExpertUse, Progress, Requests, RequestStatus, Sample, Serving
from rigtune.engine.serving.clients.connection import USER_AGENT

TREND_SECONDS = 600


class Phase(Enum):
    STOPPED = auto()
    STARTING = auto()
    SERVING = auto()
    STOPPING = auto()
    FAILED = auto()


@dataclass
class Trend:
    """A figure over the last minutes."""

    points: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=TREND_SECONDS))

    def add(self, value: float) -> None:
        self.points.append((time.monotonic(), value))

    def recent(self) -> list[tuple[float, float]]:
        """Each with its age in seconds, oldest first."""
        now = time.monotonic()
        return [(now - at, value) for at, value in self.points if now - at <= TREND_SECONDS]


@dataclass
class ServerState:
    """Each start has a new one."""

    phase: Phase = Phase.STOPPED
    stage: str = ""  # of its start
    serving: Serving | None = None
    started_at: float = 0.0
    requests: Requests = field(default_factory=lambda: Requests([], [], []))
    rates: ExpertRates | None = None  # the latest
    use: ExpertUse | None = None
    hit_rates: Trend = field(default_factory=Trend)
    speeds: Trend = field(default_factory=Trend)

    @property
    def is_up(self) -> bool:
        return self.phase in (Phase.STARTING, Phase.SERVING, Phase.STOPPING)

    @property
    def uptime_seconds(self) -> float:
        return time.monotonic() - self.started_at

    @property
    def listed(self) -> list[RequestStatus]:
        return [*self.requests.running, *self.requests.waiting, *self.requests.recent]

    @property
    def decode_tps(self) -> float | None:
        """Of all that are being written, or else of the last answer."""
        running = [request.decode_tps for request in self.requests.running if request.decode_tps]
        if running:
            return sum(running)
        return next((request.decode_tps for request in self.requests.recent if request.decode_tps), None)

    @property
    def prompt_tps(self) -> float | None:
        return next((request.prompt_tps for request in self.listed if request.prompt_tps), None)

    @property
    def context_tokens(self) -> int | None:
        """Of the longest running request, or else of the last."""
        for requests in (self.requests.running, self.requests.recent[:1]):
            sizes = [one.prompt_tokens + one.generated_tokens for one in requests if one.prompt_tokens]
            if sizes:
                return max(sizes)
        return None

    def chat_request(self, known: RequestStatus | None, is_writing: bool) -> RequestStatus | None:
        """The one that the window's chat has sent, which may be `known` from an earlier list."""
        running = self.requests.running
        own = [request for request in (*running, *self.requests.waiting) if request.client == USER_AGENT]
        if known and not own:
            own = [request for request in running if request.number == known.number]
        elif is_writing and not own:  # llama-server names no clients, so there it must be the only one
            own = [request for request in running if request.protocol is None]
        return own[0] if len(own) == 1 else None

    def hear(self, event: Event) -> None:
        match event:
            case Progress():
                self.stage = f"{event.stage}, {event.done / event.total:.0%}" if event.total else event.stage
            case Serving():
                self.serving = event
                self.started_at = time.monotonic()
                if self.phase is Phase.STARTING:
                    self.phase = Phase.SERVING
            case Requests():
                has_answered = event.answered > self.requests.answered
                self.requests = event
                is_writing = any(request.decode_tps for request in event.running)
                if self.decode_tps and (is_writing or has_answered):
                    self.speeds.add(self.decode_tps)
            case Sample() if event.experts:
                self.rates = event.experts
                self.hit_rates.add(event.experts.hit_rate)
            case ExpertUse():
                self.use = event

    def end(self, phase: Phase) -> None:
        """What was running or waiting will never be answered."""
        self.phase = phase
        self.requests = Requests([], [], self.requests.recent, self.requests.answered)
