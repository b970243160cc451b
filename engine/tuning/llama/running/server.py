"""One llama-server, which never outlives Rigtune. A trial's is on a free loopback port."""

import http.client
import json
import os
import re
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.machine import lifetime
from rigtune.engine.machine.memory import pages
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.running.server_log import ServerLog
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.start import LOOPBACK_OF, ServerStart, start_of

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 60
_GARBLED = re.compile(r"Failed to parse input|json\.exception\.type_error\.316")  # the second is its JSON's, for UTF-8
# A trial has no key, so it gets nothing that reaches out, writes the user's files or changes how it is asked.
_LEFT_OUT = re.compile(
    r"(log(?!it)|verbos|slot.save|lookup.cache.dynamic|ssl|api.key|api.prefix|reuse.port|sleep.idle|tools|agent|connect"
    r"|mcp|(web)?ui.mcp|allow.unauth|models)",
    re.IGNORECASE,
)


class TrialError(RigtuneError):
    """This trial failed, and another may not."""

    def __init__(self, message: str, quotation: str = "") -> None:
        super().__init__(message)
        self.quotation = quotation  # the server's own words

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.quotation}" if self.quotation else str(self.args[0])


class GarbledOutputError(TrialError):
    """Some builds refuse their own output when it is not UTF-8, which sampling past the end of a text can cause."""


@dataclass(frozen=True)
class Address:
    """Where a server listens for clients."""

    host: str
    port: int
    key_file: Path | None = None  # other users can read arguments, and ik_llama.cpp reads no key from a variable


class Server:
    def __init__(
        self,
        command: LlamaCommand,
        build: Build,
        model: Path,
        settings: LlamaSettings,
        slots: Path | None = None,
        address: Address | None = None,
    ) -> None:
        """`slots` is a folder to save slots in. With an `address` it serves clients, and is no trial."""
        start = start_of(command, settings, str(model))
        listening = address or Address(_HOST, _free_port())
        self._host = LOOPBACK_OF.get(listening.host, listening.host)
        self._port = listening.port
        options = [option for option in start.options if not _LEFT_OUT.match(option[0].lstrip("-"))]
        options += [["--host", listening.host], ["--port", str(self._port)]]
        if slots and "--slot-save-path" in build.flags:
            options.append(["--slot-save-path", str(slots)])
        if listening.key_file:
            options.append(["--api-key-file", str(listening.key_file)])
        if address and "--metrics" in build.flags and ["--metrics"] not in options:
            options.append(["--metrics"])  # which counts the requests that wait
        if not address and "-lv" in build.flags:
            options.append(["-lv", "4"])  # at which it tells its instruction sets and context
        if not address and "--log-enable" in build.flags:  # ik_llama.cpp would leave a llama.log, with prompts in it
            options.append(["--log-disable"])
        if "--offline" in build.flags:  # a stored command may still name a model to fetch
            options.append(["--offline"])
        environment = {
            name: value
            for name, value in start.environment_over(os.environ).items()
            if not (name.startswith("LLAMA_") and _LEFT_OUT.match(re.sub("^LLAMA_(ARG_)?", "", name)))
        }
        self._log = ServerLog()
        self._group = lifetime.GuardedGroup()  # Ctrl-C is for the tuner, which then ends the trial
        try:
            self.process = subprocess.Popen(
                [*start.prefix, *start.program, *(word for option in options for word in option)],
                stdin=subprocess.DEVNULL,
                stdout=self._log.fileno(),
                stderr=self._log.fileno(),
                cwd=start.directory,
                env=environment,
                process_group=self._group.id,
                preexec_fn=_preparation(start),
            )
        except (OSError, subprocess.SubprocessError) as error:
            self._group.kill()
            self._log.close()
            refused = "the kernel refused its CPUs or memory policy (in Docker, add --cap-add SYS_NICE)"
            raise TrialError(f"llama-server could not be started: {getattr(error, 'strerror', refused)}.") from error
        self.pid = self.process.pid  # once it is ready, the server's own, even if a script started it

    def wait_until_ready(self, deadline: float) -> None:
        while self.process.poll() is None and time.monotonic() < deadline:
            if self._is_healthy(deadline):
                descendants = self._follow_descendants()
                self.pid = next((child.pid for child in descendants if self._listens(child)), self.pid)
                return
            self._follow_descendants()
            time.sleep(_POLL_SECONDS)
        raise self._failure("loading")

    def post(self, path: str, body: dict[str, Any], deadline: float) -> Any:
        try:
            status, text = self._exchange(path, body, deadline)
        except (OSError, http.client.HTTPException) as error:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(0 if isinstance(error, TimeoutError) else 5)
            raise self._failure("answering") from error
        if status != http.HTTPStatus.OK:
            message = re.search(r'"message":\s*"(.*?)",', text)
            kind = GarbledOutputError if _GARBLED.search(text) else TrialError
            raise kind(f"llama-server refused a request ({status})", (message[1] if message else text)[:200])
        return json.loads(text)

    def log(self) -> str:
        return self._log.text()

    def new_log_lines(self) -> list[str]:
        return self._log.take_lines()

    def close(self) -> None:
        descendants = self._follow_descendants()
        self._group.kill()
        self.process.kill()
        self.process.wait()
        # The next trial needs the memory of a server that a script started.
        deadline = time.monotonic() + _EXIT_SECONDS
        while any(map(_is_alive, descendants)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._log.close()

    def _is_healthy(self, deadline: float) -> bool:
        try:
            return self._exchange("/health", None, deadline)[0] == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False

    def _follow_descendants(self) -> list[psutil.Process]:
        """The program may be a script, which may even start the server in a process group of its own."""
        if self.process.poll() is not None:  # its pid may be another's by now
            return []
        descendants = psutil.Process(self.process.pid).children(recursive=True)
        self._group.include_groups_of([self.process.pid, *(child.pid for child in descendants)])
        return descendants

    def _listens(self, process: psutil.Process) -> bool:
        try:
            return any(connection.laddr.port == self._port for connection in process.net_connections("tcp4"))
        except psutil.Error:
            return False

    def _exchange(self, path: str, body: dict[str, Any] | None, deadline: float) -> tuple[int, str]:
        timeout = max(0.01, deadline - time.monotonic())
        with closing(http.client.HTTPConnection(self._host, self._port, timeout=timeout)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)  # type: ignore[arg-type]
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def _failure(self, activity: str) -> TrialError:
        status = self.process.poll()
        if status is None:
            return TrialError(f"llama-server hung, or was far slower than the others, while {activity}.")
        if status == -signal.SIGKILL:
            return TrialError(f"llama-server was killed while {activity}, most likely for lack of memory.")
        lines = [re.sub(r"^[\d.]+ [A-Z] ", "", line).strip() for line in self.log().splitlines() if line.strip()]
        faults = [line for line in lines if re.search(r"\b(error|failed|out of memory)\b", line, re.IGNORECASE)]
        if faults:
            cause = faults[0]
        elif status < 0:
            cause = str(signal.strsignal(-status))
        else:
            cause = lines[-1] if lines else str(status)
        return TrialError(f"llama-server ended while {activity}", f"{cause[:300].rstrip('.')}.")


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as placeholder:
        return int(placeholder.getsockname()[1])


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _preparation(start: ServerStart) -> Callable[[], None]:
    """What a launcher's numactl and ulimit would do, so that numactl need not be installed to tune."""
    parent = os.getpid()
    cpus = parse_ids(start.cpus or "")
    mode, _, nodes = (start.memory or "default").partition(":")
    policy = pages.Policy(mode, parse_ids(nodes))
    balancing = mode == "bind" and "--balancing" in start.numactl_flags
    _, most_locked_bytes = resource.getrlimit(resource.RLIMIT_MEMLOCK)

    def prepare() -> None:
        lifetime.die_with(parent)
        lifetime.volunteer_as_victim()
        if cpus:
            os.sched_setaffinity(0, cpus)
        if start.memory:
            pages.set_own_policy(policy, balancing)
        if start.locks_memory:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (most_locked_bytes, most_locked_bytes))

    return prepare
