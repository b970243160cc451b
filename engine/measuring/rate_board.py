"""Where a running engine or soak posts its latest rates, for a monitor in another process to find."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import platformdirs

from rigtune.engine.base.events import ExpertRates, GpuWork
from rigtune.engine.base.files import json_bytes

_FRESH_SECONDS = 2.5
_ABANDONED_SECONDS = 600


class Post(msgspec.Struct, frozen=True):
    prompt_tps: float | None
    decode_tps: float | None
    node_bytes_per_second: dict[int, float] | None
    node_bytes_source: str
    busy_cpus: float
    pids: tuple[int, ...] = ()  # its own and its parent's, since a tuner is watched through its trials
    experts: ExpertRates | None = None
    node_bytes_are_measured: bool = False  # and not estimated
    gpu_work: GpuWork | None = None
    weight_bytes: dict[int, int] = {}  # by the node that holds them


def board_directory() -> Path:
    with warnings.catch_warnings(action="ignore"):  # without a login session it picks a private temporary folder
        return platformdirs.user_runtime_path("rigtune", ensure_exists=True)


@contextmanager
def posting() -> Iterator[Callable[[Post], None]]:
    """Posting is a courtesy, so a folder that cannot be written is no failure."""
    posted: set[Path] = set()

    def post(rates: Post) -> None:
        with suppress(OSError):
            path = board_directory() / f"{os.getpid()}.json"
            partial = path.with_suffix(".partial")
            partial.write_bytes(json_bytes(msgspec.structs.replace(rates, pids=(os.getpid(), os.getppid()))))
            posted.add(partial.replace(path))

    try:
        yield post
    finally:
        for path in posted:
            path.unlink(missing_ok=True)


def read_posts(pid: int | None) -> list[Post]:
    posts = []
    with suppress(OSError):
        for path in board_directory().glob("*.json"):
            with suppress(OSError, msgspec.DecodeError):
                age_seconds = time.time() - path.stat().st_mtime
                if age_seconds < _FRESH_SECONDS:
                    posts.append(msgspec.json.decode(path.read_bytes(), type=Post))
                elif age_seconds > _ABANDONED_SECONDS:
                    path.unlink()
    return [post for post in posts if pid is None or pid in post.pids]
