"""Where the server listens, and whom it answers."""

import ipaddress
import os
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from rigtune.engine.base.errors import InputError
from rigtune.engine.serving.refusal import Refusal


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    api_key: str | None
    # A reverse proxy such as llama-swap passes on the Host that its client named. No header can show that a request
    # came through one, since a web page can send that header too.
    behind_proxy: bool = False

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def authorise(self, headers: Mapping[str, str], needs_key: bool) -> None:
        if _is_loopback(self.socket.getsockname()[0]):
            self._refuse_web_pages(headers)
        if self.api_key and needs_key and not _carries_key(headers, self.api_key):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong.", "invalid_api_key")

    def _refuse_web_pages(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "localhost")
        if "origin" in headers and headers["origin"].partition("//")[2] != host:
            raise Refusal(HTTPStatus.FORBIDDEN, "Requests from other sites' web pages are refused.", "foreign_origin")
        # DNS rebinding: a page can give its own name this address, and would then pass as the same origin.
        if not (self.api_key or self.behind_proxy or _is_loopback(_name_in(host))):
            message = "Requests for another host's name are refused. Serve with --api-key or --behind-proxy."
            raise Refusal(HTTPStatus.FORBIDDEN, message, "foreign_origin")


def listen(host: str, port: int, api_key: str | None, *, allow_unauthenticated: bool, behind_proxy: bool) -> Listener:
    def failure(cause: object) -> InputError:
        return InputError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.")

    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise failure(getattr(error, "strerror", error)) from error
    if not (api_key or allow_unauthenticated or _is_loopback(str(address[0]))):
        raise InputError(f"Anyone who can reach {host} could use it. Give --api-key, or --allow-unauthenticated.")
    try:
        bound = socket.create_server(address, family=family)
    except OSError as error:
        raise failure(os.strerror(error.errno) if error.errno else error) from error
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; a token must not wait
    return Listener(bound, api_key, behind_proxy)


def _carries_key(headers: Mapping[str, str], api_key: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", "")]  # Anthropic's clients put it here
    if scheme.lower() == "bearer":
        offered.append(given)
    expected = api_key.encode(errors="surrogateescape")
    return any(secrets.compare_digest(key.strip().encode("latin-1"), expected) for key in offered)


def _name_in(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
