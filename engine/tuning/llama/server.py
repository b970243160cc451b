"""One llama-server of a trial: started on a free loopback port, and never outliving Rigtune."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rigtune.engine.errors import RigtuneError
from rigtune.engine.idlist import parse_ids
from rigtune.engine.machine import lifetime, pages
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.settings import LlamaSettings

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.05
# A trial has no key, so it gets nothing that reaches out, writes the user's files or changes how it is asked.
_LEFT_OUT = re.compile(
    r"(log(?!it)|verbos|slot.save|lookup.cache.dynamic|ssl|api.key|api.prefix|reuse.port|sleep.idle|tools|agent|connect"
    r"|mcp|(web)?ui.mcp|allow.unauth|models)",
    re.IGNORECASE,
)


class TrialError(RigtuneError):
    """This trial failed, and another may not."""


class GarbledOutputError(TrialError):
    """Some builds refuse their own output when it is not UTF-8, which sampling past the end of a text can cause."""


class Server:
    def __init__(self, command: LlamaCommand, build: Build, model: Path, settings: LlamaSettings) -> None:
        with socket.create_server((_HOST, 0)) as placeholder:
            self._port = placeholder.getsockname()[1]
        options = [option for option in command.options if not _LEFT_OUT.match(option[0].lstrip("-"))]
        options += [*command.tuned_options(settings), ["--host", _HOST], ["--port", str(self._port)]]
        options += [["-lv", "4"]] * ("-lv" in build.flags)  # at which it tells its instruction sets and context
        environment = {
            name: value
            for name, value in (os.environ | command.environment).items()
            if not (name.startswith("LLAMA_") and _LEFT_OUT.match(re.sub("^LLAMA_(ARG_)?", "", name)))
        }
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the process)
        try:
            self.process = subprocess.Popen(
                [command.program, "--model", str(model), *(word for option in options for word in option)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                cwd=command.directory,
                env=environment,
                process_group=0,  # Ctrl-C is for the tuner, which then ends the trial
                preexec_fn=_preparation(settings),
            )
        except (OSError, subprocess.SubprocessError) as error:
            self._log.close()
            refused = "the kernel refused its CPUs or memory policy (in Docker, add --cap-add SYS_NICE)"
            raise TrialError(f"llama-server could not be started: {getattr(error, 'strerror', refused)}.") from error

    def wait_until_ready(self, deadline: float) -> None:
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, http.client.HTTPException):
                if self._exchange("/health", None, deadline)[0] == http.HTTPStatus.OK:
                    return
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
            kind = GarbledOutputError if "Failed to parse input" in text else TrialError
            raise kind(f"llama-server refused a request ({status}): {(message[1] if message else text)[:200]}")
        return json.loads(text)

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # the group, since the program may be a wrapper script
        self.process.wait()
        self._log.close()

    def _exchange(self, path: str, body: dict[str, Any] | None, deadline: float) -> tuple[int, str]:
        timeout = max(0.01, deadline - time.monotonic())
        with closing(http.client.HTTPConnection(_HOST, self._port, timeout=timeout)) as connection:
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
        cause = signal.strsignal(-status) if status < 0 and not faults else (faults or lines[-1:] or [str(status)])[0]
        return TrialError(f"llama-server ended while {activity}: {str(cause)[:300].rstrip('.')}.")


def _preparation(settings: LlamaSettings) -> Callable[[], None]:
    """What numactl would do, so that it need not be installed to tune."""
    parent, cpus, policy = os.getpid(), parse_ids(settings.cpus or ""), pages.Policy(*settings.memory_policy)

    def prepare() -> None:
        lifetime.die_with(parent)
        lifetime.volunteer_as_victim()
        if cpus:
            os.sched_setaffinity(0, cpus)
        if settings.memory:
            pages.set_own_policy(policy)

    return prepare
