"""Starts a profile's llama-server as its trials did, and follows it until it is stopped."""

import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Notice, Progress, Report, Requests, Serving
from rigtune.engine.model.file import ModelFile
from rigtune.engine.serving.access import Listener
from rigtune.engine.serving.clients.connection import Connection, RefusedError, UnreachableError, served_model
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.command import required
from rigtune.engine.tuning.llama.running import page_cache
from rigtune.engine.tuning.llama.running.server import Address, Server, TrialError
from rigtune.engine.tuning.llama.served.requests import RequestFollower
from rigtune.engine.tuning.llama.start import LOOPBACK_OF
from rigtune.engine.tuning.store.profile import Profile

_POLL_SECONDS = 1.0
_LOAD_SECONDS = 6 * 3600  # a large model may be read over a network
_LAST_LINES = 30
_WARM_UP = {"prompt": "Once", "n_predict": 128, "ignore_eos": True}


def serve_llama(profile: Profile, model: ModelFile, listener: Listener, report: Report) -> int:
    """Return how many requests were answered, once a signal says to stop."""
    command = required(profile.llama)
    host, port = listener.socket.getsockname()[:2]
    key = listener.api_key
    url = listener.url
    own_url = url.replace(host, LOOPBACK_OF.get(host, host), 1)
    if not key and (command.secrets or command.value_of("--api-key-file")):
        report(Notice("The tuned command had a key, and this server has none. Set RIGTUNE_API_KEY to give it one."))
    build = probe(command)
    report(Progress("Starting llama-server", 0, 0))
    if profile.evict:
        page_cache.evict(model.paths)
    follower = RequestFollower()
    listener.socket.close()  # it has shown that the address may be used, and is free
    connection = Connection(own_url, key)
    with ExitStack() as stack:
        address = Address(host, port, stack.enter_context(_key_file(key)) if key else None)
        server = stack.enter_context(closing(Server(command, build, model.paths[0], profile.settings, address=address)))
        try:
            server.wait_until_ready(time.monotonic() + _LOAD_SECONDS)
            if key:
                _check_guarded(own_url)
            if profile.evict:  # decoding first makes each thread bring in the pages that it will read
                report(Progress("Warming llama-server up", 0, 0))
                with suppress(RefusedError):  # some builds refuse what they wrote past the end of a text
                    connection.ask("/completion", dict, _WARM_UP)
            server.new_log_lines()  # those requests were no client's
            report(Serving(url, *served_model(connection), pid=server.process.pid))
            with suppress(KeyboardInterrupt):
                _follow(server, connection, follower, report)
        except (TrialError, UnreachableError):
            print(*server.log().splitlines()[-_LAST_LINES:], sep="\n", file=sys.stderr)
            raise
    return follower.answered


@contextmanager
def _key_file(key: str) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(prefix="rigtune-key-") as file:  # only its owner can read it
        file.write(key.encode(errors="surrogateescape") + b"\n")
        file.flush()
        yield Path(file.name)


def _check_guarded(url: str) -> None:
    """A build may take a line of its key file for a comment, and then ask for no key."""
    try:
        Connection(url).ask("/completion", dict, {"prompt": "Once", "n_predict": 1})
    except RefusedError as refusal:
        if refusal.status == HTTPStatus.UNAUTHORIZED:
            return
    raise InputError("llama-server did not take this key, and would answer anyone. Choose one of letters and digits.")


def _follow(server: Server, connection: Connection, follower: RequestFollower, report: Report) -> None:
    shown = Requests([], [], [])
    while server.process.poll() is None:
        follower.read_log(server.new_log_lines())
        with suppress(UnreachableError):  # if it has died, the loop ends
            listing = follower.listing(_slots(connection), _waiting_count(connection))
            if listing != shown:
                report(listing)
                shown = listing
        time.sleep(_POLL_SECONDS)
    raise TrialError(f"llama-server {_end_of(server.process.returncode)}. Start it again.")


def _end_of(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, most likely for lack of memory"
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}"
    return f"ended with status {status}"


def _slots(connection: Connection) -> list[dict[str, Any]]:
    try:
        return connection.ask("/slots", list[dict[str, Any]])
    except RefusedError:  # --no-slots
        return []


def _waiting_count(connection: Connection) -> int:
    with suppress(RefusedError):
        for line in connection.lines("/metrics"):
            if deferred := re.match(rb"llamacpp:requests_deferred (\d+)", line):
                return int(deferred[1])
    return 0
