"""Where Rigtune keeps its files, and how it writes them."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from rigtune.engine.errors import InputError, RigtuneError

RESOURCES = Path(__file__).parents[1] / "resources"
_ABANDONED_SECONDS = 3600


def moved_cache() -> Path | None:
    return Path(moved).expanduser().absolute() if (moved := os.environ.get("RIGTUNE_CACHE")) else None


def cache_directory() -> Path:
    return moved_cache() or platformdirs.user_cache_path("rigtune")


def data_directory() -> Path:
    return platformdirs.user_data_path("rigtune")


def spare_model(path: Path) -> None:
    """Refuse to write over any GGUF file: a slip of tab completion would cost a download of hours."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) == b"GGUF":
                    raise InputError(f"{path} is a model, and would be overwritten. Choose another file.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to fill, which takes the place of `path` only once it is whole and on disk."""
    spare_model(path)
    target = path.resolve()  # a symbolic link stays one
    partial = target.with_name(f".rigtune-{secrets.token_hex(6)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for abandoned in target.parent.glob(".rigtune-*.partial"):  # by a process that was killed
            with suppress(OSError):
                if time.time() - abandoned.stat().st_mtime > _ABANDONED_SECONDS:
                    abandoned.unlink()
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RigtuneError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another place."
        ) from error


def write_text(path: Path, text: str) -> None:
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8")
        return
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def spreadsheet_text(text: str) -> str:
    """Names come from firmware and strangers' files, and a spreadsheet would run one that looks like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
