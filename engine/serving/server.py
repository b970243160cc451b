"""The routes, and the server's life."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from types import FrameType
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report, Serving
from rigtune.engine.generation.answers import Answer
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.access import Listener
from rigtune.engine.serving.metrics import exposition
from rigtune.engine.serving.prompts import Prompter
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.replies import Json, Reply
from rigtune.engine.serving.request_queue import QueuedRequest, RequestQueue
from rigtune.engine.serving.requests import Chat, Completion, parse
from rigtune.engine.serving.uploads import HeaderTimeoutProtocol, read_body
from rigtune.engine.text.tokenizer import Tokenizer

_CLIENT_LEFT = 499


class Service:
    def __init__(
        self, runner: Runner, tokenizer: Tokenizer, listener: Listener, most_waiting: int, report: Report
    ) -> None:
        self._report = report
        self._runner = runner
        self._listener = listener
        self._started_at = int(time.time())
        self._prompter = Prompter(runner.model, tokenizer, runner.context, runner.plan.logits.columns)
        self.queue = RequestQueue(Scheduler(runner, tokenizer, reuses_prefixes=True), most_waiting, report)
        self._watchers: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references

    def run(self) -> None:
        """Answer until a signal says to stop."""
        routes = [
            self._route("POST", "/v1/chat/completions", partial(self._answer, Chat)),
            self._route("POST", "/v1/completions", partial(self._answer, Completion)),
            self._route("GET", "/v1/models", self._models),
            self._route("GET", "/metrics", self._metrics),
            self._route("GET", "/health", self._health, needs_key=False),
        ]
        queue = self.queue

        class Server(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                asyncio.get_running_loop().call_soon_threadsafe(queue.close)
                super().handle_exit(sig, frame)

        with queue.running(), suppress(KeyboardInterrupt):
            self._report(Serving(self._listener.url, self._runner.model.name, self._runner.context))
            Server(server_config(routes)).run([self._listener.socket])

    def _route(
        self, method: str, path: str, respond: Callable[[Request], Awaitable[Response]], needs_key: bool = True
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                self._listener.authorise(request.headers, needs_key)
                return await respond(request)
            except InputError as error:
                return error_response(Refusal(HTTPStatus.BAD_REQUEST, str(error)))
            except Refusal as refusal:
                return error_response(refusal)
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)

        return Route(path, endpoint, methods=[method])

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _models(self, request: Request) -> Response:
        model = {"id": self._runner.model.name, "object": "model", "created": self._started_at, "owned_by": "rigtune"}
        return JSONResponse({"object": "list", "data": [model | {"meta": {"n_ctx": self._runner.context}}]})

    async def _metrics(self, request: Request) -> Response:
        return PlainTextResponse(exposition(self.queue, self._runner), media_type="text/plain; version=0.0.4")

    async def _answer(self, kind: type[Chat] | type[Completion], request: Request) -> Response:
        asked: Any = parse(await read_body(request), kind)
        queued = self.queue.reserve()
        watcher = asyncio.create_task(self._cancel_on_disconnect(request, queued))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)
        try:
            question, markup = await asyncio.to_thread(self._prompter.prepare, asked)
        except BaseException:
            self.queue.remove(queued)
            raise
        self.queue.submit(queued, question, asked.stream)
        reply = Reply(asked, markup, self._runner.model.name)
        if asked.stream:
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(_events(queued, reply), headers=headers, media_type="text/event-stream")
        answer = await queued.receive()
        assert isinstance(answer, Answer)
        return JSONResponse(reply.whole(answer))

    async def _cancel_on_disconnect(self, request: Request, queued: QueuedRequest) -> None:
        while (await request.receive())["type"] != "http.disconnect":  # which also follows a whole response
            pass
        self.queue.remove(queued)
        queued.send(Refusal(_CLIENT_LEFT, "The client has left."))


def server_config(routes: list[Route]) -> uvicorn.Config:
    return uvicorn.Config(
        Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route}),
        http=HeaderTimeoutProtocol,
        ws="none",
        lifespan="off",
        log_level="error",
        timeout_graceful_shutdown=2,
    )


async def _events(queued: QueuedRequest, reply: Reply) -> AsyncIterator[bytes]:
    def encoded(chunks: Iterable[Json]) -> bytes:
        return b"".join(b"data: " + msgspec.json.encode(chunk) + b"\n\n" for chunk in chunks)

    yield encoded(reply.opening())
    try:
        output = await queued.receive()
        while not isinstance(output, Answer):
            yield encoded(reply.chunks(output))
            output = await queued.receive()
        yield encoded(reply.closing(output)) + b"data: [DONE]\n\n"
    except Refusal as refusal:
        yield encoded([refusal.body])


def error_response(refusal: Refusal) -> Response:
    response = JSONResponse(refusal.body, refusal.status)
    if refusal.status == HTTPStatus.REQUEST_TIMEOUT:
        response.headers["Connection"] = "close"
    return response


def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(
        Refusal(error.status_code, f"{error.detail}: {request.method} {request.scope['path'][:100]}.")
    )
