"""Requests wait here, first come first served, for the one thread that drives the engine."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from rigtune.engine.errors import RigtuneError
from rigtune.engine.events import Event, Notice, Report, Text
from rigtune.engine.runtime.generation import Answer, Generator, Question
from rigtune.engine.serving.requests import Refusal

# Each send wakes the event loop on a core that a worker is pinned to, and the other workers wait for that one.
_SEND_SECONDS = 0.06


class Ticket:
    """One request's place. Its methods are for the event loop, and `write` and `send` for the engine's thread."""

    def __init__(self) -> None:
        self.question: Question | None = None
        self.streamed, self.wanted = False, True
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Queue[str | Answer | Refusal]()
        self._held_text, self._due_at = "", 0.0

    def write(self, text: str, final: bool = False) -> None:
        """Tokens that come faster than anyone reads go out together."""
        self._held_text += text
        if self._held_text and (final or time.monotonic() >= self._due_at):
            self.send(self._held_text)
            self._held_text, self._due_at = "", time.monotonic() + _SEND_SECONDS

    def send(self, news: str | Answer | Refusal) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._news.put_nowait, news)

    async def receive(self) -> str | Answer:
        if isinstance(news := await self._news.get(), Refusal):
            raise news
        return news


class Line:
    def __init__(self, generator: Generator, most_waiting: int, report: Report) -> None:
        self._generator, self._most_waiting, self._report = generator, most_waiting, report
        self._tickets: deque[Ticket] = deque()  # in order of arrival, including the one being answered
        self._changed, self._open = threading.Condition(), True
        self.answering = False
        self.totals: Counter[str] = Counter()

    @property
    def waiting(self) -> int:
        return max(0, len(self._tickets) - self.answering)

    def join(self) -> Ticket:
        """The place is taken before the prompt is prepared, so that the limit bounds that work too."""
        with self._changed:
            if len(self._tickets) > self._most_waiting:
                message = f"The queue of {self._most_waiting} requests is full. Try again, or raise --queue."
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message, "queue_full")
            self._tickets.append(ticket := Ticket())
            return ticket

    def ask(self, ticket: Ticket, question: Question, streamed: bool) -> None:
        with self._changed:
            ticket.question, ticket.streamed = question, streamed
            self._changed.notify()

    def leave(self, ticket: Ticket) -> None:
        with self._changed, suppress(ValueError):
            ticket.wanted = False
            self._tickets.remove(ticket)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._open = False
            for ticket in list(self._tickets):
                ticket.send(Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping."))
                self.leave(ticket)
            self._changed.notify()

    @contextmanager
    def served(self) -> Iterator[None]:
        thread = threading.Thread(target=self._serve, name="rigtune-engine")
        thread.start()
        try:
            yield
        finally:
            self.close()
            thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._open or (self._tickets and self._tickets[0].question))
                if not self._open:
                    return
                ticket, self.answering = self._tickets[0], True
            news = self._answer(ticket)
            self.answering = False
            self.leave(ticket)
            ticket.write("", final=True)
            if news:
                ticket.send(news)

    def _answer(self, ticket: Ticket) -> Answer | Refusal | None:
        def report(event: Event) -> None:
            if ticket.streamed and isinstance(event, Text):
                ticket.write(event.text)
            elif isinstance(event, Notice):
                self._report(event)

        assert ticket.question
        try:
            answer = self._generator.answer(ticket.question, report, lambda: ticket.wanted)
        except Exception as error:  # this thread must outlive any one request
            cause = str(error) if isinstance(error, RigtuneError) else f"The engine failed: {error!r}."
            return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, cause)
        if answer:
            counted = ("prompt_tokens", "reused_tokens", "generated_tokens", "prompt_seconds", "decode_seconds")
            self.totals.update({name: getattr(answer, name) for name in counted})
        self.totals["answered" if answer else "abandoned"] += 1
        return answer
