"""The machine that the window works on: this one, or another through the user's own ssh."""

import os
import shlex
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import TypeVar

import msgspec

from rigtune.app.cli import attached
from rigtune.engine.base.errors import RigtuneError

T = TypeVar("T")
SSH_FAILED, _NOT_FOUND = 255, 127
_KEEP_ALIVE = ("-o", "ServerAliveInterval=15")
_CALL_SECONDS = 20


@dataclass(frozen=True)
class Invocation:
    words: list[str]
    input_bytes: bytes


class Local:
    name = ""

    def forget_password(self) -> None:
        """pkexec asks for its own."""

    def invocation(self, arguments: list[str], input_text: str = "") -> Invocation:
        return Invocation([sys.executable, "-P", "-m", "rigtune", *arguments], input_text.encode())


class Remote:
    def __init__(self, name: str, program: str | None = None) -> None:
        """One connection is made now, while ssh can still ask in the terminal. Commands share it while it lasts."""
        self.name, self._folder = name, tempfile.TemporaryDirectory(prefix="rigtune-")
        self.sudo_password: str | None = None
        # pip and pipx install into a folder that is not on the path of a command that ssh starts.
        self._program = program or """sh -c 'PATH="$PATH:$HOME/.local/bin" exec rigtune "$0"'"""
        self._ssh = ["ssh", "-T", "-S", f"{self._folder.name}/ssh", *_KEEP_ALIVE]
        master = [*self._ssh, "-o", "ControlMaster=yes", "-o", "ControlPersist=no", "--", name, "echo; exec cat"]
        try:  # cat ends when this process does, however that happens
            self._master = subprocess.Popen(master, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise RigtuneError(f"Cannot run ssh: {error.strerror}. Install openssh-client.") from error
        try:
            if not (self._master.stdout and self._master.stdout.readline()):
                raise RigtuneError(f"Cannot reach {name}. Check that `ssh {name}` works.")
            self.call(["topology"], msgspec.Raw)
        except BaseException:
            self.close()
            raise

    def invocation(self, arguments: list[str], input_text: str = "") -> Invocation:
        password = self.sudo_password if "--unlock" in arguments else None
        order = msgspec.json.encode(attached.Order(version("rigtune"), arguments, input_text, password))
        command = f"{self._program} {attached.COMMAND}"
        return Invocation([*self._ssh, "-o", "ControlMaster=no", "--", self.name, command], order + b"\n")

    def forget_password(self) -> None:
        self.sudo_password = None

    def call(self, arguments: list[str], kind: type[T], input_text: str = "") -> T:
        """Run a quick command, and return its result."""
        invocation = self.invocation([arguments[0], "--json", *arguments[1:]], input_text)
        pipe = subprocess.PIPE
        with subprocess.Popen(invocation.words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
            assert process.stdin and process.stdout
            (watchdog := threading.Timer(_CALL_SECONDS, process.kill)).start()
            with suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), invocation.input_bytes)
            last = process.stdout.read().rstrip().rpartition(b"\n")[2]
            status = process.wait()
            watchdog.cancel()
        if last.startswith(b'{"event":"result"'):
            return msgspec.json.decode(last, type=kind)
        message = msgspec.json.decode(last)["message"] if last.startswith(b'{"event":"error"') else ""
        raise RigtuneError(self.explain(status, message))

    def explain(self, status: int, message: str) -> str:
        if message and not message.startswith(attached.MISMATCH):
            return message
        if not message and (status == SSH_FAILED or status < 0):
            return (
                f"The connection to {self.name} was lost. Finished trials are kept there: resume on the History page."
            )
        if not message and status != _NOT_FOUND:
            return f"Rigtune ended on {self.name} with status {status}. Run it there to see why."
        fault = message.replace("This machine", self.name) or f"{self.name} has no rigtune on its path."
        wheel, host = f"rigtune-{version('rigtune')}-py3-none-any.whl", shlex.quote(self.name)
        return (
            f"{fault} In Rigtune's source folder, run: make wheel && scp dist/{wheel} {host}: && "
            f"ssh {host} pipx install --force ./{wheel} (or give its path there with --host-program)"
        )

    def close(self) -> None:
        self._master.terminate()
        self._master.communicate()
        self._folder.cleanup()


Host = Local | Remote
