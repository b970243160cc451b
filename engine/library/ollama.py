"""Ollama's store: blobs named by their digests, and a manifest for each HOST/NAMESPACE/MODEL/TAG that lists them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rigtune.engine.library.walking import Found, unreadable

_MANIFEST_FOLDERS = ("manifests-v2", "manifests")
_WEIGHTS = "application/vnd.ollama.image.model"
_MAX_MANIFEST_BYTES = 4 * 2**20


class _Layer(msgspec.Struct, rename="camel"):
    media_type: str = ""
    digest: str = ""


class _Manifest(msgspec.Struct):
    """A list has a manifest for each kind of runner, which may be only the digest of one."""

    layers: list[_Layer] | None = None
    manifests: list["_Manifest"] = []
    digest: str = ""


def ollama_models(store: Path) -> Iterator[Found]:
    failures: list[OSError] = []
    for top in (store / name for name in _MANIFEST_FOLDERS):
        for folder, _, names in sorted(os.walk(top, onerror=failures.append)):
            for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                yield from _named_by(path, store, _tag(path.relative_to(top)))
    for error in failures:
        if not isinstance(error, FileNotFoundError):
            yield Found(Path(error.filename), "ollama", error=unreadable(error.filename, error))


def _tag(path: Path) -> str:
    """As `ollama list` shows it."""
    model = "/".join(path.parts[1:-1]).removeprefix("library/")
    return f"{model}:{path.name}"


def _named_by(path: Path, store: Path, tag: str) -> list[Found]:
    try:
        manifest = _read(path)
        manifests = [manifest]
        for child in manifest.manifests:
            if child.layers:
                manifests.append(child)
            elif _blob(store, child.digest).exists():  # only those for this machine's runners are pulled
                manifests.append(_read(_blob(store, child.digest)))
        layers = [layer for each in manifests for layer in each.layers or [] if layer.media_type == _WEIGHTS]
        return [Found(_blob(store, layer.digest), "ollama", tag) for layer in layers]
    except OSError as error:
        return [Found(path, "ollama", tag, unreadable(path, error))]
    except (ValueError, RecursionError):
        return [Found(path, "ollama", tag, f"The manifest {path} is damaged. Run ollama pull {tag}.")]


def _read(path: Path) -> _Manifest:
    if not 0 < path.stat().st_size <= _MAX_MANIFEST_BYTES:
        raise ValueError("not a manifest")
    return msgspec.json.decode(path.read_bytes(), type=_Manifest)


def _blob(store: Path, digest: str) -> Path:
    if not re.fullmatch(r"sha256[:-][0-9a-fA-F]+", digest):
        raise ValueError("not a digest")
    return store / "blobs" / digest.replace(":", "-")
