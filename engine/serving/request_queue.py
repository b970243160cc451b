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
    def __init__(self, scheduler: Scheduler, most_waiting: int, report: Report) -> None:
        self.totals: Counter[str] = Counter()
        self._scheduler = scheduler
        self._most_jobs = scheduler.most_running + most_waiting
        self._most_waiting = most_waiting
        self._report = report
        self._jobs: deque[Job] = deque()  # in order of arrival, including those being answered
        self._answering: dict[Job, Generation] = {}  # only the engine's thread changes this
        self._changed = threading.Condition()
        self._closed = False

    @property
    def answering(self) -> int:
        return len(self._answering)

    @property
    def waiting(self) -> int:
        with self._changed:
            return sum(job not in self._answering for job in self._jobs)

    def reserve(self) -> Job:
        """The place is taken before the prompt is prepared, so that the limit bounds that work too."""
        with self._changed:
            if len(self._jobs) >= self._most_jobs:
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
                self._changed.wait_for(lambda: self._closed or self._answering or self._next_job())
                if self._closed:
                    return
            try:
                self._step()
            except Exception as error:  # this thread must outlive any one request
                cause = str(error) if isinstance(error, RigtuneError) else f"The engine failed: {error!r}."
                for job in list(self._answering):
                    self._end(job, Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, cause))

    def _next_job(self) -> Job | None:
        """The oldest that waits, once its prompt is prepared."""
        with self._changed:
            job = next((job for job in self._jobs if job not in self._answering), None)
        return job if job and job.question else None

    def _step(self) -> None:
        for job in [job for job in self._answering if not job.wanted]:
            self.totals["abandoned"] += 1
            self._end(job, None)
        while self._scheduler.has_room and (ready := self._next_job()):
            assert ready.question
            self._answering[ready] = self._scheduler.start(ready.question)
        if self._answering:
            jobs = {generation: job for job, generation in self._answering.items()}
            for update in self._scheduler.step():
                self._deliver(jobs[update.generation], update)

    def _deliver(self, job: Job, update: Update) -> None:
        match update.event:
            case Text(text) if job.streamed:
                job.write(text)
            case Notice() as notice:
                self._report(notice)
            case Answer() as answer:
                self.totals.update({name: getattr(answer, name) for name in _SUMMED_FIELDS})
                self.totals["answered"] += 1
                self._end(job, answer)
            case RigtuneError() as error:
                self._end(job, Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, str(error)))

    def _end(self, job: Job, outcome: Answer | Refusal | None) -> None:
        with self._changed:
            self.remove(job)
            generation = self._answering.pop(job)
        if generation in self._scheduler.running:
            self._scheduler.stop(generation)
        job.write("", final=True)
        if outcome:
            job.send(outcome)
