"""Requests wait here, first come first served, for the one thread that drives the engine."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import (
    Notice,
    Progress,
    ProtocolName,
    Report,
    Requests,
    RequestState,
    RequestStatus,
    Text,
)
from rigtune.engine.generation.answers import Answer
from rigtune.engine.generation.generation import Generation
from rigtune.engine.generation.scheduler import Scheduler, Update
from rigtune.engine.serving.queueing.choices import Choice
from rigtune.engine.serving.queueing.queued_request import QueuedRequest
from rigtune.engine.serving.refusal import Refusal

_SUMMED_FIELDS = ("prompt_tokens", "reused_tokens", "generated_tokens", "prompt_seconds", "decode_seconds")
_RECENT_REQUESTS = 20


class RequestQueue:
    def __init__(self, scheduler: Scheduler, most_waiting: int, report: Report) -> None:
        self.totals: Counter[str] = Counter()
        self._scheduler = scheduler
        self._most_requests = scheduler.most_running + most_waiting
        self._most_waiting = most_waiting
        self._report = report
        self._numbers = itertools.count(1)
        self._requests: list[QueuedRequest] = []  # in order of arrival, including those being answered
        self._recent: deque[RequestStatus] = deque(maxlen=_RECENT_REQUESTS)
        self._running: dict[Generation, tuple[QueuedRequest, Choice]] = {}  # only the engine's thread uses this
        self._changed = threading.Condition()
        self._closed = False

    def reserve(self, protocol: ProtocolName, streamed: bool, client: str | None = None) -> QueuedRequest:
        """The place is taken before the prompt is prepared, so that the limit bounds that work too."""
        with self._changed:
            if self._closed:
                raise _stopping()
            if sum(request.wanted for request in self._requests) >= self._most_requests:
                message = f"The queue of {self._most_waiting} requests is full. Try again, or raise --queue."
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message, "queue_full")
            request = QueuedRequest(next(self._numbers), protocol, streamed, client)
            self._requests.append(request)
            return request

    def submit(self, request: QueuedRequest, choices: list[Choice]) -> None:
        with self._changed:
            request.choices = choices
            self._changed.notify()

    def withdraw(self, request: QueuedRequest, state: RequestState) -> None:
        """If the request is being answered, that stops before the engine's next step."""
        with self._changed:
            request.wanted = False
            if not request.started_choices:
                self._retire(request, state)
            self._changed.notify()

    def listing(self) -> Requests:
        with self._changed:
            statuses = [request.status(self._state_of(request)) for request in self._requests]
            recent = list(self._recent)
        running = [status for status in statuses if status.state != "waiting"]
        waiting = [status for status in statuses if status.state == "waiting"]
        return Requests(running, waiting, recent, int(self.totals["answered"]))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for request in list(self._requests):
                request.refuse(_stopping())
                self._retire(request, "failed")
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
                self._changed.wait_for(lambda: self._closed or self._running or self._next_request())
                if self._closed:
                    return
            try:
                self._step()
            except Exception as error:  # this thread must outlive any one request
                for request in {request for request, _ in self._running.values()}:
                    self._fail(request, error)

    def _next_request(self) -> QueuedRequest | None:
        """The oldest that has a choice to start, once its prompt is prepared."""
        for request in self._requests:
            if not request.choices:
                break
            if request.started_choices < len(request.choices):
                return request
        return None

    def _step(self) -> None:
        with self._changed:
            for request in [request for request in self._requests if not request.wanted]:
                self.totals["abandoned"] += 1
                self._end(request, "abandoned")
            while self._scheduler.has_room and (ready := self._next_request()):
                self._start_a_choice(ready)
        if self._running:
            for update in self._scheduler.step():
                self._deliver(update)

    def _start_a_choice(self, request: QueuedRequest) -> None:
        choice = request.choices[request.started_choices]
        request.started_choices += 1
        try:
            choice.generation = self._scheduler.start(choice.question)
        except Exception as error:
            self._fail(request, error)
        else:
            self._running[choice.generation] = (request, choice)

    def _deliver(self, update: Update) -> None:
        generation = update.generation
        if isinstance(update.event, Notice):
            self._report(update.event)
        if generation not in self._running:  # an earlier update of this step has ended it
            return
        request, choice = self._running[generation]
        match update.event:
            case Progress(done=done):
                choice.read_tokens = min(int(done), len(choice.question.prompt))
            case Text(text):
                request.write(choice.read(generation, text))
                if choice.is_complete:
                    self._end_choice(generation, generation.answer_so_far())
            case Answer() as answer:
                self._end_choice(generation, answer)
            case RigtuneError() as error:
                self._fail(request, error)

    def _end_choice(self, generation: Generation, answer: Answer) -> None:
        request, choice = self._running[generation]
        outputs = choice.end(generation, answer)
        self._stop(generation, answer)
        self.totals.update({name: getattr(answer, name) for name in _SUMMED_FIELDS})
        if request.is_answered:  # before the client hears, so that its next request finds the place free
            self.totals["answered"] += 1
            self._end(request, "answered")
        request.write(outputs)
        request.flush()

    def _fail(self, request: QueuedRequest, error: Exception) -> None:
        self._end(request, "failed")
        cause = str(error) if isinstance(error, RigtuneError) else f"The engine failed: {error!r}."
        request.flush()
        request.refuse(Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, cause))

    def _end(self, request: QueuedRequest, state: RequestState) -> None:
        for choice in request.choices:
            if choice.generation:
                self._stop(choice.generation, choice.generation.answer_so_far())
        with self._changed:
            self._retire(request, state)

    def _stop(self, generation: Generation, answer: Answer) -> None:
        _, choice = self._running.pop(generation)
        with self._changed:
            choice.answer = answer
            choice.generation = None
        if generation in self._scheduler.running:
            self._scheduler.stop(generation)

    def _retire(self, request: QueuedRequest, state: RequestState) -> None:
        if request in self._requests:
            self._requests.remove(request)
            self._recent.appendleft(request.status(state))

    def _state_of(self, request: QueuedRequest) -> RequestState:
        generations = [choice.generation for choice in request.choices if choice.generation]
        active = [generation for generation in generations if generation not in self._scheduler.waiting]
        if not active:
            return "waiting"
        return "writing" if any(generation.has_chosen for generation in active) else "reading"


def _stopping() -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping.")
