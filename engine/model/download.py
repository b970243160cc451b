"""Fetches `hf:OWNER/REPO/FILE` with every shard into Hugging Face's cache, going on from where it last stopped.

`hf_hub_download` throws away what it had when it is stopped. So the bytes are fetched here, through the hub's client,
into the blob that it would write, and it then finds that blob and links it.
"""

import fcntl
import hashlib
import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name
from tqdm import tqdm

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Progress, Report, ignore
from rigtune.engine.base.units import format_bytes
from rigtune.engine.model.hub import HubFile, already_here, download_folder, explaining, read_range
from rigtune.engine.model.unfinished import Note, NotedShard, Transfer

_REPORT_SECONDS = 0.2
_SPARE_BYTES = 2**28  # left free, so that the desktop and the history can still write
_SHA256_DIGITS = 64


@dataclass(frozen=True)
class _Shard:
    file: HubFile
    size_bytes: int
    blob: Path
    snapshot: Path
    is_linked: bool

    @property
    def noted(self) -> NotedShard:
        return NotedShard(str(self.blob), self.size_bytes)

    @property
    def done_bytes(self) -> int:
        return self.size_bytes if self.is_linked else self.noted.done_bytes


def download(name: str, report: Report, watch: Report = ignore) -> Path:
    """Return the first shard. `report` hears of each shard's progress, and `watch` of the whole transfer."""
    file = HubFile.named(name).shards()[0]
    with explaining(f"download {name}", file.repository, file.path):
        if found := already_here(file):
            return found
        shards = [_look_up(shard) for shard in file.shards()]
        meter = _Meter(file.name, shards, _disk_left_bytes(name, shards), report, watch)
        note = Note(file.name, str(shards[0].snapshot), [shard.noted for shard in shards])
        note.save()
        paths = []
        for shard in shards:
            meter.start(shard)
            # Larger files are served only by Xet, which the hub's client has to do itself.
            if not shard.is_linked and not shard.blob.exists() and shard.size_bytes <= constants.MAX_HTTP_DOWNLOAD_SIZE:
                _fetch(shard, meter)
            paths.append(
                hf_hub_download(file.repository, shard.file.path, cache_dir=download_folder(), tqdm_class=_bar(meter))
            )
            meter.reach(shard.size_bytes, at_once=True)
        note.forget()
    return Path(paths[0])


def _look_up(file: HubFile) -> _Shard:
    found = get_hf_file_metadata(file.url)
    if found.size is None or not re.fullmatch(r"[\w-]{1,128}", found.etag or ""):
        raise RigtuneError(f"The hub gives no size or checksum for {file.name}. Check HF_ENDPOINT.")
    repository = download_folder() / repo_folder_name(repo_id=file.repository, repo_type="model")
    linked = try_to_load_from_cache(file.repository, file.path, download_folder(), found.commit_hash)
    snapshot = repository / "snapshots" / str(found.commit_hash)
    return _Shard(file, found.size, repository / "blobs" / str(found.etag), snapshot, is_linked=isinstance(linked, str))


def _disk_left_bytes(name: str, shards: list[_Shard]) -> int:
    """Once all is there."""
    folder = download_folder()
    folder.mkdir(parents=True, exist_ok=True)
    needed_bytes = sum(shard.size_bytes - shard.done_bytes for shard in shards)
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes + _SPARE_BYTES > free_bytes:
        raise RigtuneError(
            f"The disk is too full: {name} needs {format_bytes(needed_bytes)} more, and {folder} has "
            f"{format_bytes(free_bytes)} free. Free some space, or set HF_HOME to another disk."
        )
    return free_bytes - needed_bytes


class _Meter:
    def __init__(self, name: str, shards: list[_Shard], disk_left_bytes: int, report: Report, watch: Report) -> None:
        self._name = name
        self._shards = shards
        self._disk_left_bytes = disk_left_bytes
        self._report = report
        self._watch = watch
        self._done_bytes = [shard.done_bytes for shard in shards]
        self._index = 0
        self._reported_at = 0.0

    def start(self, shard: _Shard) -> None:
        self._index = self._shards.index(shard)
        self.reach(shard.done_bytes, at_once=True)

    def reach(self, done_bytes: int, at_once: bool = False) -> None:
        self._done_bytes[self._index] = done_bytes
        if at_once or time.monotonic() > self._reported_at + _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            shard = self._shards[self._index]
            sizes = [each.size_bytes for each in self._shards]
            self._report(Progress(f"Downloading {shard.file.file_name}", done_bytes, shard.size_bytes))
            self._watch(Transfer(self._name, sizes, sum(self._done_bytes), self._disk_left_bytes))


def _fetch(shard: _Shard, meter: _Meter) -> None:
    shard.blob.parent.mkdir(parents=True, exist_ok=True)
    with shard.noted.partial.open("a+b") as partial:
        try:
            fcntl.flock(partial, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise RigtuneError(f"{shard.file.name} is being downloaded already. Wait for that to end.") from error
        except OSError:  # a cluster's file system may have no locks. The checksum still tells of a collision
            pass
        partial.seek(0)
        digest = hashlib.file_digest(partial, "sha256")
        while partial.tell() < shard.size_bytes:
            _append(shard, partial, digest, meter)
        partial.flush()
        os.fsync(partial.fileno())
        # A large file's blob is named by its SHA-256.
        is_wrong = len(shard.blob.name) == _SHA256_DIGITS and digest.hexdigest() != shard.blob.name
        if is_wrong or partial.tell() != shard.size_bytes:
            shard.noted.partial.unlink()
            raise RigtuneError(f"{shard.file.name} arrived damaged: its checksum is wrong. Download it again.")
        shard.noted.partial.rename(shard.blob)


def _append(shard: _Shard, partial: BinaryIO, digest: "hashlib._Hash", meter: _Meter) -> None:
    """As much as one connection brings. One that breaks after bringing something is no failure."""
    start = partial.tell()
    try:
        for chunk in read_range(shard.file, start, shard.size_bytes):
            partial.write(chunk)
            digest.update(chunk)
            meter.reach(partial.tell())
    except OSError:  # the disk's, or the hub's refusal
        raise
    except Exception:
        if partial.tell() == start:
            raise
    finally:
        meter.reach(partial.tell(), at_once=True)
    if partial.tell() == start:
        raise RigtuneError(f"The hub sends no more of {shard.file.name}. Resume it later.")


def _bar(meter: _Meter) -> Any:
    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            meter.reach(round(self.n))

    return Bar
