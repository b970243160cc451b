"""Requests wait here, first come first served, for the one thread that drives the engine."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Event, Notice, Report, Text
from rigtune.engine.generation.generator import Answer, Generator, Question
from rigtune.engine.serving.refusal import Refusal

# Each send wakes the event loop on a core that a worker is pinned to, and the other workers wait for that one.
_SEND_SECONDS = 0.06
_SUMMED_FIELDS = ("prompt_tokens", "reused_tokens", "generated_tokens", "prompt_seconds", "decode_seconds")


class Job:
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
    def __init__(self, generator: Generator, most_waiting: int, report: Report) -> None:
        self._generator = generator
        self._most_waiting = most_waiting
        self._report = report
        self._jobs: deque[Job] = deque()  # in order of arrival, including the one being answered
        self._changed = threading.Condition()
        self._closed = False
        self.answering = False
        self.totals: Counter[str] = Counter()

    @property
    def waiting(self) -> int:
        return max(0, len(self._jobs) - int(self.answering))

    def reserve(self) -> Job:
        """The place is taken before the prompt is prepared, so that the limit bounds that work too."""
        with self._changed:
            if len(self._jobs) > self._most_waiting:
                message = f"The queue of {self._most_waiting} requests is full. Try again, or raise --queue."
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message, "queue_full")
            job = Job()
            self._jobs.append(job)
            return job

    def submit(self, job: Job, question: Question, streamed: bool) -> None:
        with self._changed:
            job.question = question
            job.streamed = streamed
            self._changed.notify()

    def remove(self, job: Job) -> None:
        """If the job is being answered, that stops."""
        with self._changed:
            job.wanted = False
            if job in self._jobs:
                self._jobs.remove(job)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for job in list(self._jobs):
                job.send(Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping."))
                self.remove(job)
            self._changed.notify()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._answer_jobs, name="rigtune-engine")
        thread.start()
        try:
            yield
        finally:
            self.close()
            thread.join()

    def _answer_jobs(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._first_is_ready())
                if self._closed:
                    return
                job = self._jobs[0]
                self.answering = True
            outcome = self._answer(job)
            self.answering = False
            self.remove(job)
            job.write("", final=True)
            if outcome:
                job.send(outcome)

    def _first_is_ready(self) -> bool:
        return bool(self._jobs) and self._jobs[0].question is not None

    def _answer(self, job: Job) -> Answer | Refusal | None:
        def report(event: Event) -> None:
            if job.streamed and isinstance(event, Text):
                job.write(event.text)
            elif isinstance(event, Notice):
                self._report(event)

        assert job.question
        try:
            answer = self._generator.answer(job.question, report, lambda: job.wanted)
        except Exception as error:  # this thread must outlive any one request
            cause = str(error) if isinstance(error, RigtuneError) else f"The engine failed: {error!r}."
            return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, cause)
        if answer:
            self.totals.update({name: getattr(answer, name) for name in _SUMMED_FIELDS})
        self.totals["answered" if answer else "abandoned"] += 1
        return answer
