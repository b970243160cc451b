"""Requests wait here, first come first served, for the one thread that drives the engine."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Notice, Report, Text
from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.scheduler import Scheduler, Update
from rigtune.engine.serving.refusal import Refusal

# Each send wakes the event loop on a core that a worker is pinned to, and the other workers wait for that one.
_SEND_SECONDS = 0.06
_SUMMED_FIELDS = ("prompt_tokens", "reused_tokens", "generated_tokens", "prompt_seconds", "decode_seconds")


class QueuedRequest:
    """One request in the queue. The engine's thread calls `write` and `send`, and the event loop `receive`."""

    def __init__(self) -> None:
        self.question: Question | None = None  # until its prompt is prepared
        self.streamed = False
        self.wanted = True
        self._loop = asyncio.get_running_loop()
        self._outputs = asyncio.Queue[str | Answer | Refusal]()
        self._held_text = ""
        self._next_send_at = 0.0

    def write(self, text: str, final: bool = False) -> None:
        """Tokens that come faster than anyone reads go out together."""
        self._held_text += text
        if self._held_text and (final or time.monotonic() >= self._next_send_at):
            self.send(self._held_text)
            self._held_text = ""
            self._next_send_at = time.monotonic() + _SEND_SECONDS

    def send(self, output: str | Answer | Refusal) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._outputs.put_nowait, output)

    async def receive(self) -> str | Answer:
        output = await self._outputs.get()
        if isinstance(output, Refusal):
            raise output
        return output


class RequestQueue:
    def __init__(self, scheduler: Scheduler, most_waiting: int, report: Report) -> None:
        self.totals: Counter[str] = Counter()
        self._scheduler = scheduler
        self._most_requests = scheduler.most_running + most_waiting
        self._most_waiting = most_waiting
        self._report = report
        self._requests: deque[QueuedRequest] = deque()  # in order of arrival, including those being answered
        self._answering: dict[QueuedRequest, Generation] = {}  # only the engine's thread changes this
        self._changed = threading.Condition()
        self._closed = False

    @property
    def answering(self) -> int:
        return len(self._answering)

    @property
    def waiting(self) -> int:
        with self._changed:
            return sum(request not in self._answering for request in self._requests)

    def reserve(self) -> QueuedRequest:
        """The place is taken before the prompt is prepared, so that the limit bounds that work too."""
        with self._changed:
            if len(self._requests) >= self._most_requests:
                message = f"The queue of {self._most_waiting} requests is full. Try again, or raise --queue."
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message, "queue_full")
            request = QueuedRequest()
            self._requests.append(request)
            return request

    def submit(self, request: QueuedRequest, question: Question, streamed: bool) -> None:
        with self._changed:
            request.question = question
            request.streamed = streamed
            self._changed.notify()

    def remove(self, request: QueuedRequest) -> None:
        """If the request is being answered, that stops."""
        with self._changed:
            request.wanted = False
            if request in self._requests:
                self._requests.remove(request)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for request in list(self._requests):
                request.send(Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping."))
                self.remove(request)
            self._changed.notify()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._answer_requests, name="rigtune-engine")
        thread.start()
        try:
            yield
        finally:
            self.close()
            thread.join()

    def _answer_requests(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._answering or self._next_request())
                if self._closed:
                    return
            try:
                self._step()
            except Exception as error:  # this thread must outlive any one request
                for request in list(self._answering):
                    self._end(request, _failure(error))

    def _next_request(self) -> QueuedRequest | None:
        """The oldest that waits, once its prompt is prepared."""
        with self._changed:
            request = next((request for request in self._requests if request not in self._answering), None)
        return request if request and request.question else None

    def _step(self) -> None:
        for request in [request for request in self._answering if not request.wanted]:
            self.totals["abandoned"] += 1
            self._end(request, None)
        while self._scheduler.has_room and (ready := self._next_request()):
            self._start(ready)
        if self._answering:
            requests = {generation: request for request, generation in self._answering.items()}
            for update in self._scheduler.step():
                self._deliver(requests[update.generation], update)

    def _start(self, request: QueuedRequest) -> None:
        assert request.question
        try:
            self._answering[request] = self._scheduler.start(request.question)
        except Exception as error:
            self.remove(request)
            request.send(_failure(error))

    def _deliver(self, request: QueuedRequest, update: Update) -> None:
        match update.event:
            case Text(text) if request.streamed:
                request.write(text)
            case Notice() as notice:
                self._report(notice)
            case Answer() as answer:
                self.totals.update({name: getattr(answer, name) for name in _SUMMED_FIELDS})
                self.totals["answered"] += 1
                self._end(request, answer)
            case RigtuneError() as error:
                self._end(request, _failure(error))

    def _end(self, request: QueuedRequest, outcome: Answer | Refusal | None) -> None:
        with self._changed:
            self.remove(request)
            generation = self._answering.pop(request)
        if generation in self._scheduler.running:
            self._scheduler.stop(generation)
        request.write("", final=True)
        if outcome:
            request.send(outcome)


def _failure(error: Exception) -> Refusal:
    cause = str(error) if isinstance(error, RigtuneError) else f"The engine failed: {error!r}."
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, cause)
