"""Starts the helper as root, and hands out what it reads."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rigtune.engine.telemetry.sources.problem import NeedsRootError, SourceError

T = TypeVar("T")
_PKEXEC_DECLINED = (126, 127)
_PACKAGED_HOME = "/usr/lib/rigtune"
_PACKAGED_HELPER = "/usr/libexec/rigtune-helper"  # which the polkit policy names
_STALE_SECONDS = {"counters": 3.0, "bmc": 30.0, "pages": 60.0}


class _Message(msgspec.Struct):
    name: str
    value: Any = None
    reason: str | None = None
    remedy: str = ""


class Unlocked:
    sudo_password: str | None = None  # from a window on another machine

    def __init__(self, pid: int | None) -> None:
        self._latest: dict[str, tuple[float, _Message]] = {}
        self._changed = threading.Condition()
        self._failure: SourceError | None = None
        self._process: subprocess.Popen[str] | None = None
        self.in_terminal = sys.stdin is not None and sys.stdin.isatty()
        launcher = self._launcher()
        if launcher and not shutil.which(launcher[0]):
            self._failure = SourceError(f"Unlocking needs {launcher[0]}.", f"Install the package {launcher[0]}.")
            return
        # No variable or installed package can steer it, and it leaves no bytecode that root would own.
        helper = [sys.executable, "-I", "-S", "-B", str(Path(__file__).with_name("helper.py"))]
        if Path(__file__).is_relative_to(_PACKAGED_HOME):
            helper = [_PACKAGED_HELPER]
        self._process = subprocess.Popen(
            [*launcher, *helper, *([] if pid is None else [str(pid)])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            errors="replace",
        )
        if "-S" in launcher and self._process.stdin:
            with suppress(BrokenPipeError):  # the blank lines use up sudo's further tries, so that it cannot wait
                print(self.sudo_password, end="\n" * 9, file=self._process.stdin, flush=True)
        threading.Thread(target=self._listen, args=(self._process,), daemon=True).start()

    def wait_for_authorisation(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._latest or self._failure)

    def read(self, name: str, kind: type[T]) -> T:
        with self._changed:
            if self._latest:  # it runs, so this reading is on its way
                self._changed.wait_for(lambda: name in self._latest or self._failure)
        if self._failure:
            raise SourceError(self._failure.reason, self._failure.remedy, self._failure.action)
        if name not in self._latest:
            raise SourceError("Waiting for authorisation.", "Answer the password dialog.")
        received_at, message = self._latest[name]
        age_seconds = time.monotonic() - received_at
        if age_seconds > _STALE_SECONDS.get(name, float("inf")):
            raise SourceError(f"The helper has not read the {name} for {age_seconds:.0f} s.", "Check sudo dmesg.")
        if message.reason:
            raise SourceError(message.reason, message.remedy)
        return msgspec.convert(message.value, kind, str_keys=True)

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            if not self._latest:
                with suppress(PermissionError):
                    self._process.terminate()  # takes down a password dialog

    def _launcher(self) -> list[str]:
        if os.geteuid() == 0:
            return []
        if self.sudo_password:
            return ["sudo", "-k", "-S", "-p", ""]
        if self.sudo_password is not None:
            return ["sudo", "-n"]
        return ["sudo"] if self.in_terminal else ["pkexec", "--disable-internal-agent"]

    def _listen(self, process: "subprocess.Popen[str]") -> None:
        for line in process.stdout or ():
            with suppress(msgspec.DecodeError), self._changed:
                message = msgspec.json.decode(line, type=_Message)
                self._latest[message.name] = (time.monotonic(), message)
                self._changed.notify_all()
        status = process.wait()
        with self._changed:
            if self._latest:
                self._failure = NeedsRootError(f"The helper ended with status {status}.")
            elif status in _PKEXEC_DECLINED or self.in_terminal or self.sudo_password is not None:
                self._failure = NeedsRootError("Authorisation was declined, or could not be asked for.")
            else:
                self._failure = NeedsRootError(f"The helper did not start (status {status}).")
            self._changed.notify_all()
