"""Downloads that have begun. A note of each lets it be listed, resumed or thrown away with no network."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from rigtune.engine.base.events import Event
from rigtune.engine.base.files import cache_directory, json_bytes, write_text

_PARTIAL_SUFFIX = ".incomplete"  # as the hub's own tools know such a file


class Transfer(Event, tag="transfer", frozen=True):
    """How far a download has come."""

    name: str  # hf:OWNER/REPO/FILE, of its first shard
    shard_bytes: list[int]
    done_bytes: int
    disk_left_bytes: int | None = None  # once it is whole

    @property
    def total_bytes(self) -> int:
        return sum(self.shard_bytes)

    @property
    def share(self) -> float:
        return self.done_bytes / max(1, self.total_bytes)


class NotedShard(msgspec.Struct):
    blob: str
    size_bytes: int

    @property
    def partial(self) -> Path:
        return Path(self.blob + _PARTIAL_SUFFIX)

    @property
    def done_bytes(self) -> int:
        for path in (Path(self.blob), self.partial):
            with suppress(OSError):
                return min(self.size_bytes, path.stat().st_size)
        return 0


class Note(msgspec.Struct):
    name: str
    snapshot: str  # the folder of its revision's links
    shards: list[NotedShard]
    format: Literal[1] = 1

    @property
    def transfer(self) -> Transfer:
        sizes = [shard.size_bytes for shard in self.shards]
        return Transfer(self.name, sizes, sum(shard.done_bytes for shard in self.shards))

    def save(self) -> None:
        write_text(self._path, json_bytes(self).decode())

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def discard(self) -> None:
        """Remove the parts, and the shards that were whole already unless another revision has them too."""
        snapshot = Path(self.snapshot)
        links = [path for path in snapshot.parent.rglob("*") if path.is_symlink()]
        for shard in self.shards:
            shard.partial.unlink(missing_ok=True)
            blob = Path(shard.blob)
            users = [link for link in links if link.resolve() == blob.resolve()]
            if all(link.is_relative_to(snapshot) for link in users):
                for path in (*users, blob):
                    path.unlink(missing_ok=True)
        self.forget()

    @property
    def _path(self) -> Path:
        return _folder() / f"{hashlib.sha256(self.name.encode()).hexdigest()[:16]}.json"


def unfinished_downloads() -> list[Note]:
    """Those that another program has finished meanwhile are left out, so that no whole model is discarded."""
    notes = []
    for path in sorted(_folder().glob("*.json")):
        with suppress(OSError, msgspec.DecodeError):  # starting that download again writes a new note
            notes.append(msgspec.json.decode(path.read_bytes(), type=Note))
    return [note for note in notes if not all(Path(shard.blob).exists() for shard in note.shards)]


def _folder() -> Path:
    return cache_directory() / "downloads"
