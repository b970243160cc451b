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

from rigtune.engine.errors import InputError
from rigtune.engine.events import Report, Serving
from rigtune.engine.model.tokenizer import Tokenizer
from rigtune.engine.runtime.generation import Answer, Generator
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.access import Door
from rigtune.engine.serving.line import Line, Ticket
from rigtune.engine.serving.metrics import exposition
from rigtune.engine.serving.prompts import Prompter
from rigtune.engine.serving.replies import Json, Reply
from rigtune.engine.serving.requests import MAX_BODY_BYTES, Chat, Completion, Refusal, parse

_CLIENT_LEFT = 499


class Service:
    def __init__(self, runner: Runner, tokenizer: Tokenizer, door: Door, most_waiting: int, report: Report) -> None:
        self._report = report
        self._runner, self._door, self._started = runner, door, int(time.time())
        self._prompter = Prompter(runner.model, tokenizer, runner.context, runner.plan.logits.columns)
        self.line = Line(Generator(runner, tokenizer, reuses_prefixes=True), most_waiting, report)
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
        application = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
        config = uvicorn.Config(application, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=2)
        line = self.line

        class Server(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                asyncio.get_running_loop().call_soon_threadsafe(line.close)
                super().handle_exit(sig, frame)

        with line.served(), suppress(KeyboardInterrupt):
            self._report(Serving(self._door.url))
            Server(config).run([self._door.listener])

    def _route(
        self, method: str, path: str, respond: Callable[[Request], Awaitable[Response]], needs_key: bool = True
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                self._door.admit(request.headers, needs_key)
                return await respond(request)
            except InputError as error:
                return _refused(Refusal(HTTPStatus.BAD_REQUEST, str(error)))
            except Refusal as refusal:
                return _refused(refusal)
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)

        return Route(path, endpoint, methods=[method])

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _models(self, request: Request) -> Response:
        model = {"id": self._runner.model.name, "object": "model", "created": self._started, "owned_by": "rigtune"}
        return JSONResponse({"object": "list", "data": [model | {"meta": {"n_ctx": self._runner.context}}]})

    async def _metrics(self, request: Request) -> Response:
        return PlainTextResponse(exposition(self.line, self._runner), media_type="text/plain; version=0.0.4")

    async def _answer(self, kind: type[Chat] | type[Completion], request: Request) -> Response:
        asked: Any = parse(await _body_of(request), kind)
        ticket = self.line.join()
        self._watchers.add(watcher := asyncio.create_task(self._leave_with_the_client(request, ticket)))
        watcher.add_done_callback(self._watchers.discard)
        try:
            question, markup = await asyncio.to_thread(self._prompter.prepare, asked)
        except BaseException:
            self.line.leave(ticket)
            raise
        self.line.ask(ticket, question, asked.stream)
        reply = Reply(asked, markup, self._runner.model.name)
        if asked.stream:
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(_events(ticket, reply), headers=headers, media_type="text/event-stream")
        answer = await ticket.receive()
        assert isinstance(answer, Answer)
        return JSONResponse(reply.whole(answer))

    async def _leave_with_the_client(self, request: Request, ticket: Ticket) -> None:
        while (await request.receive())["type"] != "http.disconnect":  # which also follows a whole response
            pass
        self.line.leave(ticket)
        ticket.send(Refusal(_CLIENT_LEFT, "The client has left."))


async def _body_of(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if max(len(body), int(request.headers.get("content-length", 0))) > MAX_BODY_BYTES:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may hold {MAX_BODY_BYTES >> 20} MiB.")
    return bytes(body)


async def _events(ticket: Ticket, reply: Reply) -> AsyncIterator[bytes]:
    def encoded(chunks: Iterable[Json]) -> bytes:
        return b"".join(b"data: " + msgspec.json.encode(chunk) + b"\n\n" for chunk in chunks)

    yield encoded(reply.opening())
    try:
        while not isinstance(news := await ticket.receive(), Answer):
            yield encoded(reply.chunks(news))
        yield encoded(reply.closing(news)) + b"data: [DONE]\n\n"
    except Refusal as refusal:
        yield encoded([refusal.body])


def _refused(refusal: Refusal) -> Response:
    return JSONResponse(refusal.body, refusal.status)


def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _refused(Refusal(error.status_code, f"{error.detail}: {request.method} {request.scope['path'][:100]}."))
