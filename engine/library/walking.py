"""Walks a folder for GGUF files. Whatever cannot be read is one finding, and the walk goes on."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.library.entries import Source
from rigtune.engine.model.file import shard_names

_FolderId = tuple[int, int]  # its device and inode


@dataclass(frozen=True)
class Found:
    path: Path  # of a split model, its first shard that is there
    source: Source
    tag: str = ""  # Ollama's name for it
    error: str | None = None


class Walker:
    """It enters each folder once, however many links and places lead there."""

    def __init__(self) -> None:
        self._entered: set[_FolderId] = set()

    def walk(self, top: Path, source: Source) -> Iterator[Found]:
        waiting: list[tuple[Path, tuple[_FolderId, ...]]] = [(top, ())]
        while waiting:
            folder, above = waiting.pop()
            try:
                status = folder.stat()
                identity = (status.st_dev, status.st_ino)
                if identity in above or (above and _holds(folder, top)):
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                if identity in self._entered:
                    continue
                self._entered.add(identity)
                with os.scandir(folder) as listing:
                    # Hidden files are programs' own. The hub keeps an empty NAME.gguf there for each that it lacks.
                    items = sorted((item for item in listing if item.name[0] != "."), key=lambda item: item.name)
            except OSError as error:
                yield Found(folder, source, error=unreadable(folder, error))
                continue
            inner = []
            first_shards: dict[str, Path] = {}
            for item in items:
                try:
                    if item.is_dir():
                        inner.append(Path(item.path))
                    elif item.name.lower().endswith(".gguf"):
                        first_shards.setdefault((shard_names(item.name) or [item.name])[0], Path(item.path))
                except OSError as error:
                    yield Found(Path(item.path), source, error=unreadable(Path(item.path), error))
            yield from (Found(path, source) for path in first_shards.values())
            waiting += [(path, (*above, identity)) for path in reversed(inner)]


def _holds(link: Path, top: Path) -> bool:
    """A link to a folder above the top would lead back to it, by way of all that lies beside it."""
    return link.is_symlink() and top.resolve().is_relative_to(link.resolve())


def unreadable(path: Path, error: OSError) -> str:
    if error.errno == errno.ELOOP:
        return f"{path} is a link that leads round in a loop. Remove it."
    if error.errno == errno.ENOENT and os.path.lexists(path):
        return f"{path} is a link to something that is gone. Remove it, or mount that disk."
    if error.errno == errno.ENOENT:
        return f"{path} is gone. Mount its disk, or forget it."
    return f"Cannot read {path}: {error.strerror}. Check its permissions."
