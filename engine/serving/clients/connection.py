"""Asks a running server of either engine. http.client is used since no proxy variable can redirect it."""

import http.client
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from rigtune.engine.base.errors import InputError, RigtuneError

USER_AGENT = "Rigtune"
KEY_VARIABLE = "RIGTUNE_API_KEY"
_KINDS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
_MOST_ERROR_BYTES = 2**16
T = TypeVar("T")


class UnreachableError(RigtuneError):
    pass


class RefusedError(RigtuneError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Fault(msgspec.Struct):
    message: str = ""


class _Failure(msgspec.Struct):
    error: Fault


def base_url(url: str) -> str:
    """Return a server's address without the /v1 that clients are given."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in _KINDS and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isascii():
        raise InputError(f"{url[:100]!r} is not a server's address. Write it like http://127.0.0.1:8080.")
    return url.rstrip("/").removesuffix("/v1")


@dataclass(frozen=True)
class Connection:
    url: str  # without /v1
    key: str | None = None
    timeout_seconds: float | None = None

    @contextmanager
    def open(self, path: str, body: dict[str, Any] | None = None) -> Iterator[http.client.HTTPResponse]:
        parts = urlsplit(self.url)
        headers = {"Content-Type": "application/json", "User-Agent": USER_AGENT}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        with closing(_KINDS[parts.scheme](parts.netloc, timeout=self.timeout_seconds)) as connection:
            try:
                if body is None:
                    connection.request("GET", parts.path + path, headers=headers)
                else:
                    connection.request("POST", parts.path + path, json.dumps(body), headers)
                response = connection.getresponse()
            except (OSError, http.client.HTTPException) as error:
                cause = getattr(error, "strerror", None) or error
                raise UnreachableError(f"No server answers at {self.url}: {cause}. Start it.") from error
            except ValueError as error:
                raise InputError("The API key holds a character that no header can. Choose another.") from error
            if response.status != HTTPStatus.OK:
                raise _refusal(response)
            yield response

    def lines(self, path: str, body: dict[str, Any] | None = None) -> Iterator[bytes]:
        with self.open(path, body) as response:
            try:
                yield from response
            except (OSError, http.client.HTTPException) as error:
                raise UnreachableError(f"The server at {self.url} stopped answering.") from error

    def ask(self, path: str, kind: type[T], body: dict[str, Any] | None = None) -> T:
        return self.decode(b"".join(self.lines(path, body)), kind)

    def decode(self, data: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RigtuneError(f"The answer of {self.url} cannot be read: {error}. Check the address.") from error


def _refusal(response: http.client.HTTPResponse) -> RefusedError:
    if response.status == HTTPStatus.UNAUTHORIZED:
        return RefusedError(f"The server wants its API key. Set {KEY_VARIABLE}.", response.status)
    try:
        cause = msgspec.json.decode(response.read(_MOST_ERROR_BYTES), type=_Failure).error.message
    except (msgspec.DecodeError, UnicodeDecodeError, OSError, http.client.HTTPException):
        cause = response.reason
    return RefusedError(f"The server refused ({response.status}): {cause[:500]}", response.status)


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


class _Defaults(msgspec.Struct):
    n_ctx: int | None = None


class _Properties(msgspec.Struct):
    default_generation_settings: _Defaults = msgspec.field(default_factory=_Defaults)


def served_model(connection: Connection) -> tuple[str, int | None]:
    """Return its name, and the context of one request."""
    models = connection.ask("/v1/models", _Models).data
    if not models:
        raise RigtuneError(f"The server at {connection.url} has no model. Load one.")
    try:
        context = connection.ask("/props", _Properties).default_generation_settings.n_ctx
    except RefusedError:  # a proxy may pass on only OpenAI's routes
        context = None
    name = models[0].id
    if name.startswith("/"):  # llama-server gives its file's path, and takes any name
        name = name.rpartition("/")[2]
    return name, context
