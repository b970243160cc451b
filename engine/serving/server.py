"""The routes, and the server's life."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from types import FrameType

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report, Serving
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.access import Listener
from rigtune.engine.serving.fields import read_fields, refuse_unsupported, refusing_malformed
from rigtune.engine.serving.metrics import exposition, reporting_requests
from rigtune.engine.serving.prompts import Prompter
from rigtune.engine.serving.protocols import llama_server, openai
from rigtune.engine.serving.protocols.chat import Chat
from rigtune.engine.serving.protocols.completions import Completions
from rigtune.engine.serving.protocols.exchange import Exchange, ServedModel
from rigtune.engine.serving.protocols.messages import Messages
from rigtune.engine.serving.protocols.responses import Responses
from rigtune.engine.serving.queueing.queued_request import QueuedRequest
from rigtune.engine.serving.queueing.request_queue import RequestQueue
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.replies import Reply, failed_stream, json_response
from rigtune.engine.serving.requests import Json
from rigtune.engine.serving.uploads import HeaderTimeoutProtocol, read_body
from rigtune.engine.text.tokenizer import Tokenizer

_CLIENT_LEFT = 499
_MESSAGES_PATH = "/v1/messages"


class Service:
    def __init__(
        self, runner: Runner, tokenizer: Tokenizer, listener: Listener, most_waiting: int, report: Report
    ) -> None:
        self._report = report
        self._runner = runner
        self._listener = listener
        self._model = ServedModel(runner.model.name, tokenizer)
        self._started_at = int(time.time())
        self._prompter = Prompter(runner.model, tokenizer, runner.context, runner.plan.logits.columns, report)
        self.queue = RequestQueue(Scheduler(runner, tokenizer, reuses_prefixes=True), most_waiting, report)
        self._counting = asyncio.Lock()  # counts have no place in the queue, so they take turns
        self._watchers: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references
        self.server = _Server(server_config(self._routes()), self.queue)

    def run(self) -> None:
        """Answer until a signal says to stop."""
        with self.queue.running(), reporting_requests(self.queue, self._report), suppress(KeyboardInterrupt):
            self._report(Serving(self._listener.url, self._model.name, self._runner.context))
            self.server.run([self._listener.socket])

    def _routes(self) -> list[Route]:
        return [
            *self._openai_routes("/v1"),
            *self._openai_routes(""),  # llama-server answers there too, so its users often leave out the /v1
            self._route("POST", "/v1/completions", partial(self._answer, Completions)),
            self._route("POST", _MESSAGES_PATH, partial(self._answer, Messages)),
            self._route("POST", f"{_MESSAGES_PATH}/count_tokens", partial(self._count_input, Messages)),
            self._route("POST", "/tokenize", partial(self._convert, llama_server.tokenize)),
            self._route("POST", "/detokenize", partial(self._convert, llama_server.detokenize)),
            self._route("GET", "/props", self._props),
            self._route("GET", "/metrics", self._metrics),
        ]

    def _openai_routes(self, prefix: str) -> list[Route]:
        return [
            self._route("POST", f"{prefix}/chat/completions", partial(self._answer, Chat)),
            self._route("POST", f"{prefix}/responses", partial(self._answer, Responses)),
            self._route("POST", f"{prefix}/responses/input_tokens", partial(self._count_input, Responses)),
            self._route("GET", f"{prefix}/models", self._models),
            self._route("GET", f"{prefix}/health", self._health, needs_key=False),
        ]

    def _route(
        self, method: str, path: str, respond: Callable[[Request], Awaitable[Response]], needs_key: bool = True
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                self._listener.authorise(request.headers, needs_key)
                return await respond(request)
            except InputError as error:
                return error_response(request, Refusal(HTTPStatus.BAD_REQUEST, str(error)))
            except Refusal as refusal:
                return error_response(request, refusal)
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)

        return Route(path, endpoint, methods=[method])

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _models(self, request: Request) -> Response:
        model = {"id": self._model.name, "object": "model", "created": self._started_at, "owned_by": "rigtune"}
        return json_response({"object": "list", "data": [model | {"meta": {"n_ctx": self._runner.context}}]})

    async def _metrics(self, request: Request) -> Response:
        return PlainTextResponse(exposition(self.queue, self._runner), media_type="text/plain; version=0.0.4")

    async def _props(self, request: Request) -> Response:
        return json_response(llama_server.props(self._prompter, self._runner))

    async def _convert(self, convert: Callable[[Prompter, Json], Json], request: Request) -> Response:
        fields = read_fields(await read_body(request))
        async with self._counting:
            return json_response(await asyncio.to_thread(convert, self._prompter, fields))

    async def _count_input(self, protocol: type[Exchange], request: Request) -> Response:
        exchange = read_exchange(protocol, await read_body(request), self._model)
        async with self._counting:
            body: Json = {"input_tokens": await asyncio.to_thread(self._prompter.count, exchange.request)}
        if protocol is Responses:
            body["object"] = "response.input_tokens"
        return json_response(body)

    async def _answer(self, protocol: type[Exchange], request: Request) -> Response:
        exchange = read_exchange(protocol, await read_body(request), self._model)
        streamed = exchange.request.options.stream
        queued = self.queue.reserve(protocol.protocol, streamed, _client_of(request))
        watcher = asyncio.create_task(self._withdraw_on_disconnect(request, queued))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)
        try:
            choices = await asyncio.to_thread(self._prompter.prepare, exchange.request)
        except BaseException as error:
            self.queue.withdraw(queued, "failed")
            if streamed and isinstance(error, Refusal) and exchange.refuses_in_stream(error):
                return failed_stream(exchange, error)
            raise
        self.queue.submit(queued, choices)
        return await Reply(exchange, queued).response()

    async def _withdraw_on_disconnect(self, request: Request, queued: QueuedRequest) -> None:
        while (await request.receive())["type"] != "http.disconnect":  # which also follows a whole response
            pass
        self.queue.withdraw(queued, "abandoned")
        queued.refuse(Refusal(_CLIENT_LEFT, "The client has left."))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, queue: RequestQueue) -> None:
        super().__init__(config)
        self._queue = queue

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        asyncio.get_running_loop().call_soon_threadsafe(self._queue.close)
        super().handle_exit(sig, frame)


def read_exchange(protocol: type[Exchange], body: bytes, model: ServedModel) -> Exchange:
    fields = read_fields(body)
    refuse_unsupported(fields)
    with refusing_malformed():
        return protocol(fields, model)


def server_config(routes: list[Route]) -> uvicorn.Config:
    return uvicorn.Config(
        Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route}),
        http=HeaderTimeoutProtocol,
        ws="none",
        lifespan="off",
        log_level="error",
        timeout_graceful_shutdown=2,
    )


def error_response(request: Request, refusal: Refusal) -> Response:
    is_anthropic = request.scope["path"].startswith(_MESSAGES_PATH)
    body = Messages.error_body(refusal) if is_anthropic else openai.error_body(refusal)
    return json_response(body, refusal.status)


def _client_of(request: Request) -> str | None:
    name = re.match(r"[\w.-]{1,32}", request.headers.get("user-agent", ""))
    return name[0] if name else None


def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.scope['path'][:100]}."
    return error_response(request, Refusal(error.status_code, message))
