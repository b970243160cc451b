"""Keeps the process that renders templates, and starts another when it has hung or died."""

import json
import signal
import socket
import subprocess
import sys
import threading
from typing import Any

from rigtune.engine.text import template_process

LEAST_CPU_SECONDS = 3
MAX_WAIT_SECONDS = 60.0  # for a process that is stopped or starved, and so never reaches its limit of CPU time


class TemplateFailedError(Exception):
    pass


class _Process:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._answers = self._socket.makefile("rb")
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", template_process.__file__],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the parent
            )

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, job: bytes, cpu_seconds: float) -> dict[str, str]:
        self._socket.settimeout(MAX_WAIT_SECONDS)
        try:
            self._socket.sendall(job + b"\n")
            line = self._answers.readline()
        except TimeoutError:
            self.close()
            return {"error": f"it gave no answer in {MAX_WAIT_SECONDS:g} s"}
        except ConnectionError:
            line = b""
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        self.close()
        if self._child.returncode == -signal.SIGPROF:
            return {"error": f"it did not end within {cpu_seconds:g} s"}
        return {"error": "the process that renders it died"}

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._answers.close()
        self._socket.close()


class Sandbox:
    """Renders one template at a time, for any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: _Process | None = None

    def render(self, source: str, variables: dict[str, Any], cpu_seconds: float = LEAST_CPU_SECONDS) -> str:
        job = json.dumps([source, variables, cpu_seconds]).encode()
        with self._lock:
            if self._process is None or not self._process.is_alive:
                self.close()
                self._process = _Process()
            try:
                answer = self._process.ask(job, cpu_seconds)
            except BaseException:
                self.close()  # the next job would be given this one's answer
                raise
        if "error" in answer:
            raise TemplateFailedError(answer["error"])
        return answer["text"]

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None
