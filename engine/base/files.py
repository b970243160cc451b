"""Where Rigtune keeps its files, and how it writes them."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import platformdirs

from rigtune.engine.base.errors import InputError, RigtuneError

RESOURCES = Path(__file__).parents[2] / "resources"
_ABANDONED_SECONDS = 3600
_SURROGATE = re.compile("[\\ud800-\\udfff]")  # how Python holds a byte that it could not decode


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
        path.write_text(text, encoding="utf-8", errors="surrogateescape")
        return
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")


def json_bytes(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # rare, and mending every text of a long result is slow
        return msgspec.json.encode(plain_data(value))


def plain_data(value: object) -> object:
    """Lists and tables that JSON and TOML can hold. In a name that is not UTF-8, each stray byte becomes U+FFFD."""
    return _with_texts_changed(msgspec.to_builtins(value), _replace_stray_bytes)


def require_utf8(value: object) -> None:
    """For what is stored to be used again. TOML and JSON hold only text, and a changed path would name no file."""

    def check(text: str) -> str:
        if (shown := _replace_stray_bytes(text)) != text:
            raise InputError(f"{shown[:200]} is not UTF-8, so it cannot be stored. Rename it, or use a link to it.")
        return text

    _with_texts_changed(msgspec.to_builtins(value), check)


def _replace_stray_bytes(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def _with_texts_changed(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_with_texts_changed(key, change): _with_texts_changed(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts_changed(item, change) for item in value]
    return value


def spreadsheet_text(text: str) -> str:
    """Names come from firmware and strangers' files, and a spreadsheet would run one that looks like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
