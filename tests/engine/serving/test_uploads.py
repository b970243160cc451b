"""The time limits, shortened, on a server that only counts a body's bytes."""

import http.client
import select
import socket
import threading
import time

import pytest
import uvicorn
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from rigtune.engine.serving import uploads
from rigtune.engine.serving.refusal import Refusal
from rigtune.engine.serving.server import error_response, server_config

STALL_SECONDS = 0.3


def headers(size_bytes):
    return f"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {size_bytes}\r\n\r\n".encode()


async def count(request):
    try:
        return PlainTextResponse(str(len(await uploads.read_body(request))))
    except Refusal as refusal:
        return error_response(request, refusal)


@pytest.fixture
def connection(monkeypatch):
    monkeypatch.setattr(uploads, "MAX_STALL_SECONDS", STALL_SECONDS)
    server = uvicorn.Server(server_config([Route("/", count, methods=["POST"])]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with socket.create_connection(listener.getsockname(), timeout=20) as opened:
                yield opened
        finally:
            server.should_exit = True
            thread.join()


def trickle(connection):
    """Send a byte at a time, never pausing for long, until the server answers or hangs up."""
    deadline = time.monotonic() + 20
    try:
        while not select.select([connection], [], [], 0.02)[0]:
            assert time.monotonic() < deadline
            connection.sendall(b"a")
        return connection.recv(1000)
    except ConnectionError:
        return b""


def test_a_connection_that_sends_nothing_is_closed(connection):
    assert connection.recv(1000) == b""


def test_headers_that_never_end_are_cut_off(connection):
    connection.sendall(b"POST / HTTP/1.1\r\nHost: ")
    assert trickle(connection) == b""


def test_a_stalled_body_is_refused_and_its_connection_closed(connection):
    connection.sendall(headers(99) + b"{")
    with connection.makefile("rb") as stream:
        answer = stream.read()
    assert answer.startswith(b"HTTP/1.1 408") and b"connection: close" in answer


def test_a_body_that_never_ends_is_cut_off_at_the_overall_limit(connection, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BODY_SECONDS", 3 * STALL_SECONDS)
    started = time.monotonic()
    connection.sendall(headers(10**6))
    assert trickle(connection).startswith(b"HTTP/1.1 408")
    assert time.monotonic() - started > 2 * STALL_SECONDS


def test_a_body_of_no_stated_length_has_the_same_limit(connection, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BODY_BYTES", 2)
    connection.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n")
    assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_the_rest_of_a_refused_body_is_not_waited_for(connection):
    connection.sendall(headers(2**30))
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        assert response.status == 413 and b"8 MiB" in response.read()
    assert trickle(connection) == b""
