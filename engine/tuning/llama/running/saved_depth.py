"""Reaches a depth once. Later servers, and other slots, are given it from a file that llama-server saves."""

import os
import shutil
import tempfile
import time
import weakref
from contextlib import ExitStack, suppress
from dataclasses import astuple, fields
from pathlib import Path

import psutil

from rigtune.engine.base.files import cache_directory
from rigtune.engine.tuning.llama.running.server import Server, TrialError
from rigtune.engine.tuning.llama.settings import LlamaSettings

# Settings that change what a slot holds, so that a file saved under one value cannot be restored under another.
_SHAPING_WORDS = ("flash_attention", "speculate", "draft", "mla", "_type", "split_mode", "expert_reduction")
_LEAST_WAIT_SECONDS = 5
_SLOWEST_TOKENS_PER_SECOND = 300  # to or from the disk
_MOST_FILES = 3  # each may take gigabytes
_Saved = dict[tuple[object, ...], tuple[str, ExitStack]]  # by shape, the name and its open files


class SavedDepths:
    def __init__(self) -> None:
        cache_directory().mkdir(parents=True, exist_ok=True)  # on a disk, which /tmp may not be
        prefix = f"depths-{os.uname().nodename}-"  # a cluster's nodes may share the cache
        for other in cache_directory().glob(f"{prefix}*"):
            owner = other.name.removeprefix(prefix).partition("-")[0]
            if owner.isdecimal() and not psutil.pid_exists(int(owner)):  # the links that a killed tuner left
                shutil.rmtree(other, ignore_errors=True)
        folder = tempfile.TemporaryDirectory(prefix=f"{prefix}{os.getpid()}-", dir=cache_directory())
        self.folder = Path(folder.name)
        self._saved: _Saved = {}
        self._count = 0
        weakref.finalize(self, _discard, folder, self._saved)

    def restore(self, server: Server, settings: LlamaSettings, slot: int, depth: int, deadline: float) -> int:
        """Return how many tokens the slot was given."""
        shape = _shape_of(settings)
        if shape not in self._saved:
            return 0
        self._saved[shape] = self._saved.pop(shape)  # the latest used comes last
        name, _ = self._saved[shape]
        deadline = _soon(deadline, depth)
        with suppress(TrialError):  # the depth is then read as a prompt, which tells if the server has gone
            return int(server.post(f"/slots/{slot}?action=restore", {"filename": name}, deadline).get("n_restored", 0))
        return 0

    def save(self, server: Server, settings: LlamaSettings, slot: int, depth: int, deadline: float) -> None:
        """One attempt is made for each shape. A server with a projector refuses, and a disk may be full."""
        shape = _shape_of(settings)
        if shape in self._saved:
            return
        if len(self._saved) == _MOST_FILES:
            _, oldest_files = self._saved.pop(next(iter(self._saved)))
            oldest_files.close()
        self._count += 1
        name = f"depth-{self._count}.bin"
        is_whole = False
        with suppress(TrialError):
            server.post(f"/slots/{slot}?action=save", {"filename": name}, _soon(deadline, depth))
            is_whole = True
        files = ExitStack()
        self._saved[shape] = (name, files)
        for path in list(self.folder.glob(f"{name}*")):
            if is_whole:
                _keep_unnamed(path, files)
            else:
                path.unlink()


def _soon(deadline: float, depth: int) -> float:
    """ik_llama.cpp can lose its answer to a quick save or restore, and would be waited for until the trial's end."""
    return min(deadline, time.monotonic() + _LEAST_WAIT_SECONDS + depth / _SLOWEST_TOKENS_PER_SECOND)


def _discard(folder: tempfile.TemporaryDirectory[str], saved: _Saved) -> None:
    for _, files in saved.values():
        files.close()
    folder.cleanup()


def _keep_unnamed(path: Path, files: ExitStack) -> None:
    """The file may hold a user's text. With only a link to its descriptor, it goes however the tuner ends."""
    file = files.enter_context(path.open("rb"))
    path.unlink()
    path.symlink_to(f"/proc/{os.getpid()}/fd/{file.fileno()}")


def _shape_of(settings: LlamaSettings) -> tuple[object, ...]:
    named = zip(fields(settings), astuple(settings), strict=True)
    return tuple(value for field, value in named if any(word in field.name for word in _SHAPING_WORDS))
