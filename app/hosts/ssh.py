"""Starts commands on another machine, through the user's own ssh."""

import os
import shlex
import subprocess
import tempfile
import threading
from contextlib import suppress
from importlib.metadata import version

import msgspec

from rigtune.app.cli import attached
from rigtune.app.hosts.transport import Invocation
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Error

_SSH_FAILED = 255
_NOT_FOUND = 127
_KEEP_ALIVE = ("-o", "ServerAliveInterval=15")
_CHECK_SECONDS = 20
# pip and pipx install into a folder that is not on the path of a command that ssh starts.
_USUAL_PROGRAM = """sh -c 'PATH="$PATH:$HOME/.local/bin" exec rigtune "$0"'"""


class Ssh:
    def __init__(self, name: str, program: str | None = None) -> None:
        """Connects before the window opens, while ssh can still ask in the terminal. Commands share the connection."""
        self.name = name
        self._program = program or _USUAL_PROGRAM
        self._folder = tempfile.TemporaryDirectory(prefix="rigtune-")
        self._ssh = ["ssh", "-T", "-S", f"{self._folder.name}/ssh", *_KEEP_ALIVE]
        master = [*self._ssh, "-o", "ControlMaster=yes", "-o", "ControlPersist=no", "--", name, "echo; exec cat"]
        try:  # cat ends when this process does, however that happens
            self._master = subprocess.Popen(master, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise RigtuneError(f"Cannot run ssh: {error.strerror}. Install openssh-client.") from error
        try:
            if not (self._master.stdout and self._master.stdout.readline()):
                raise RigtuneError(f"Cannot reach {name}. Check that `ssh {name}` works.")
            self._check_install()
        except BaseException:
            self.close()
            raise

    def invocation(self, arguments: list[str], input_text: str, sudo_password: str | None) -> Invocation:
        order = msgspec.json.encode(attached.Order(version("rigtune"), arguments, input_text, sudo_password))
        words = [*self._ssh, "-o", "ControlMaster=no", "--", self.name, f"{self._program} {attached.COMMAND}"]
        return Invocation(words, order + b"\n", stops_with_input=True)  # a signal would reach only ssh

    def explain(self, title: str, status: int | None, message: str) -> str:
        if message.startswith(attached.MISMATCH):
            return self._with_remedy(message.replace("This machine", self.name))
        if message:
            return message
        if status in (None, _SSH_FAILED):
            return (
                f"The connection to {self.name} was lost. Finished trials are kept there: resume on the History page."
            )
        if status == _NOT_FOUND:
            return self._with_remedy(f"{self.name} has no rigtune on its path.")
        return f"Rigtune ended on {self.name} with status {status}. Run it there to see why."

    def close(self) -> None:
        self._master.terminate()
        self._master.communicate()
        self._folder.cleanup()

    def _check_install(self) -> None:
        invocation = self.invocation(["topology", "--json"], "", None)
        pipe = subprocess.PIPE
        with subprocess.Popen(invocation.words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
            assert process.stdin and process.stdout
            watchdog = threading.Timer(_CHECK_SECONDS, process.kill)
            watchdog.start()
            with suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), invocation.input_bytes)
            last_line = process.stdout.read().rstrip().rpartition(b"\n")[2]
            status = process.wait()
            watchdog.cancel()
        if status == 0:
            return
        message = ""
        with suppress(msgspec.DecodeError):
            message = msgspec.json.decode(last_line, type=Error).message
        raise RigtuneError(self.explain("Connecting", status if status > 0 else None, message))

    def _with_remedy(self, fault: str) -> str:
        wheel = f"rigtune-{version('rigtune')}-py3-none-any.whl"
        host = shlex.quote(self.name)
        return (
            f"{fault} In Rigtune's source folder, run: make wheel && scp dist/{wheel} {host}: && "
            f"ssh {host} pipx install --force ./{wheel} (or give its path there with --host-program)"
        )
