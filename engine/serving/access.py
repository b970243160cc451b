"""Where the server listens, and whom it answers."""

import ipaddress
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from rigtune.engine.errors import InputError
from rigtune.engine.serving.requests import Refusal


@dataclass(frozen=True)
class Door:
    listener: socket.socket
    key: str | None

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def admit(self, headers: Mapping[str, str], needs_key: bool) -> None:
        if _is_loopback(self.listener.getsockname()[0]):
            host = headers.get("host", "localhost")
            # A page can give its own name this address, and would then pass as the same origin.
            rebound = not self.key and not _is_loopback(_name_in(host))
            if rebound or headers.get("origin", f"//{host}").partition("//")[2] != host:
                message = "Requests from web pages, or for another host's name without --api-key, are refused."
                raise Refusal(HTTPStatus.FORBIDDEN, message, "foreign_origin")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.key and needs_key:
            right = secrets.compare_digest(given.strip().encode("latin-1"), self.key.encode(errors="surrogateescape"))
            if not right or scheme.lower() != "bearer":
                raise Refusal(HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong.", "invalid_api_key")


def open_door(host: str, port: int, key: str | None, allow_unauthenticated: bool) -> Door:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (key or allow_unauthenticated or _is_loopback(str(address[0]))):
            raise InputError(f"Anyone who can reach {host} could use it. Give --api-key, or --allow-unauthenticated.")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; a token must not wait
    return Door(listener, key)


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
