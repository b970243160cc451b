"""Sends a request's reply, streamed or whole, and keeps its connection alive while the engine is silent."""

from collections.abc import AsyncIterator
from http import HTTPStatus

import msgspec
from starlette.responses import Response, StreamingResponse

from rigtune.engine.serving.protocols.exchange import Exchange
from rigtune.engine.serving.queueing.outputs import Ending
from rigtune.engine.serving.queueing.queued_request import QueuedRequest
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.requests import Json

KEEP_ALIVE_SECONDS = 5.0
WHOLE_REPLY_PATIENCE_SECONDS = 30.0  # proxies often hang up after 60
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def json_response(body: Json, status: int = HTTPStatus.OK) -> Response:
    response = Response(msgspec.json.encode(body), status, media_type="application/json")
    if status == HTTPStatus.REQUEST_TIMEOUT:
        response.headers["Connection"] = "close"
    return response


def failed_stream(exchange: Exchange, refusal: Refusal) -> Response:
    events = b"".join([*exchange.opening(prompt_tokens=0), exchange.failure(refusal)])
    return Response(events, headers=_UNBUFFERED, media_type="text/event-stream")


class Reply:
    def __init__(self, exchange: Exchange, queued: QueuedRequest) -> None:
        self._exchange = exchange
        self._queued = queued
        self._open_choices = len(queued.choices)

    async def response(self) -> Response:
        if self._exchange.request.options.stream:
            return StreamingResponse(self._events(), headers=_UNBUFFERED, media_type="text/event-stream")
        while self._open_choices:
            if await self._receive(WHOLE_REPLY_PATIENCE_SECONDS) is None:
                return StreamingResponse(self._padded_json(), headers=_UNBUFFERED, media_type="application/json")
        return json_response(self._exchange.whole())

    async def _events(self) -> AsyncIterator[bytes]:
        yield b"".join(self._exchange.opening(len(self._queued.choices[0].question.prompt)))
        try:
            while self._open_choices:
                yield await self._receive(KEEP_ALIVE_SECONDS) or self._exchange.keep_alive()
            yield b"".join(self._exchange.closing())
        except Refusal as refusal:
            yield self._exchange.failure(refusal)

    async def _padded_json(self) -> AsyncIterator[bytes]:
        """JSON may start with any white space. The price is that the status has gone out before any failure."""
        try:
            while self._open_choices:
                yield b"\n"
                await self._receive(KEEP_ALIVE_SECONDS)
            yield msgspec.json.encode(self._exchange.whole())
        except Refusal as refusal:
            yield msgspec.json.encode(self._exchange.error_body(refusal))

    async def _receive(self, patience_seconds: float) -> bytes | None:
        """Return the events for what the engine sends next, or None if it sends nothing in that time."""
        outputs = await self._queued.receive(patience_seconds)
        self._open_choices -= sum(isinstance(output, Ending) for output in outputs)
        return b"".join(event for output in outputs for event in self._exchange.add(output)) if outputs else None
