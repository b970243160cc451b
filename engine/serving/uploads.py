"""Receives requests, with limits on their size and on the time that a client may take to send them."""

import asyncio
from http import HTTPStatus

from starlette.requests import Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from rigtune.engine.serving.refusal import Refusal

MAX_BODY_BYTES = 2**23
MAX_STALL_SECONDS = 10  # for all the headers, and between two pieces of the body
MAX_BODY_SECONDS = 40


async def read_body(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    clock = asyncio.get_running_loop().time
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS), asyncio.timeout(MAX_STALL_SECONDS) as stall:
            async for piece in request.stream():
                body += piece
                _check_size(len(body))
                stall.reschedule(clock() + MAX_STALL_SECONDS)
    except TimeoutError as error:
        message = f"The request's body paused for {MAX_STALL_SECONDS} s, or took {MAX_BODY_SECONDS} s. Send it again."
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, message) from error
    return bytes(body)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may hold {MAX_BODY_BYTES >> 20} MiB.")


class HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection that is slow to send its headers, or the rest of a refused request. Uvicorn would wait."""

    _closing_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is None or self.cycle.response_complete:  # no route is at work on this connection
            self._start_timer()
        else:
            self._stop_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        if self._closing_timer is None:
            self._closing_timer = self.loop.call_later(MAX_STALL_SECONDS, self.transport.close)

    def _stop_timer(self) -> None:
        if self._closing_timer is not None:
            self._closing_timer.cancel()
            self._closing_timer = None
