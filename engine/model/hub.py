"""Names of files on Hugging Face, the caches that may hold them, and reading a part of one."""

import errno
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import platformdirs
from huggingface_hub import constants, errors, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.files import moved_cache
from rigtune.engine.base.units import format_bytes
from rigtune.engine.model.file import ModelFile, open_model, shard_names
from rigtune.engine.model.header import HeaderCutOffError, read_header

MAX_HEADER_BYTES = 256 * 2**20
_FIRST_HEADER_BYTES = 2**16  # enough for any shard but the first, which has the vocabulary
_LEAST_STEP_BYTES = 2**21
_PARTIAL_CONTENT = 206
_PAST_THE_END = 416


@dataclass(frozen=True)
class HubFile:
    repository: str
    path: str

    @classmethod
    def named(cls, name: str) -> "HubFile":
        parts = name.removeprefix("hf:").split("/")
        if len(parts) < 3 or any(part in ("", ".", "..") for part in parts):
            raise InputError(f"{name} does not name a file. Write it as hf:OWNER/REPO/FILE.gguf.")
        return cls("/".join(parts[:2]), "/".join(parts[2:]))

    @property
    def name(self) -> str:
        return f"hf:{self.repository}/{self.path}"

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def url(self) -> str:
        return hf_hub_url(self.repository, self.path)

    def shards(self) -> list["HubFile"]:
        return [HubFile(self.repository, path) for path in shard_names(self.path)] or [self]


def download_folder() -> Path:
    moved = moved_cache()
    return moved / "huggingface" if moved else Path(constants.HF_HUB_CACHE).absolute()


def already_here(file: HubFile) -> Path | None:
    """llama.cpp's older builds keep flat names in their folder, and its later ones the hub's layout."""
    shards = [shard.path for shard in file.shards()]
    llama_folder = Path(os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp"))
    places: list[list[Any]] = [[llama_folder / f"{file.repository}/{shard}".replace("/", "_") for shard in shards]]
    for folder in (download_folder(), None, llama_folder):
        places.append([try_to_load_from_cache(file.repository, shard, folder) for shard in shards])
    whole = (paths for paths in places if all(isinstance(p, str | Path) and Path(p).is_file() for p in paths))
    return next((Path(paths[0]) for paths in whole), None)


@contextmanager
def explaining(doing: str, repository: str = "", path: str = "") -> Iterator[None]:
    """Turns the hub's failures into one line each. `doing` follows the word "Cannot"."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except RigtuneError:
        raise
    except errors.GatedRepoError as error:
        raise InputError(f"{repository} is gated. Accept its terms on huggingface.co, then set HF_TOKEN.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(f"Hugging Face has no {repository}. Check the name, or set HF_TOKEN if private.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{repository} has no file {path}, or lacks a shard of it. Check its files.") from error
    except errors.OfflineModeIsEnabled as error:
        raise RigtuneError(f"Cannot {doing} offline. Unset HF_HUB_OFFLINE.") from error
    except errors.HfHubHTTPError as error:
        answer = f"{error.response.status_code} {error.response.reason_phrase}"
        raise RigtuneError(f"Cannot {doing}: Hugging Face answered {answer}. Try again later.") from error
    except Exception as error:  # the HTTP client's failures share no base with the disk's
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RigtuneError(f"Cannot {doing}: the disk is full. Free some space, then resume.") from error
        if isinstance(error, OSError) and error.filename:
            raise RigtuneError(f"Cannot {doing}: {cause}. Check that folder, or set HF_HOME.") from error
        raise RigtuneError(f"Cannot {doing}: Hugging Face is out of reach ({cause}). Check the network.") from error


def read_range(file: HubFile, start: int, stop: int) -> Iterator[bytes]:
    """It ends early where the file does."""
    headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", file.url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as response:
        if response.status_code == _PAST_THE_END:
            return
        hf_raise_for_status(response)
        at = start if response.status_code == _PARTIAL_CONTENT else 0  # a mirror may ignore the range
        for chunk in response.iter_bytes():
            yield chunk[max(0, start - at) : stop - at]
            at += len(chunk)
            if at >= stop:
                return


@contextmanager
def remote_header(file: HubFile) -> Iterator[ModelFile]:
    """A model of which only the headers are fetched. Its arrays can be read until the block ends."""
    with tempfile.TemporaryDirectory(prefix="rigtune-") as folder:
        try:
            with explaining(f"read {file.name}", file.repository, file.path):
                for shard in file.shards():
                    _fetch_header(shard, Path(folder, shard.file_name))
            yield open_model(Path(folder, file.file_name), header_only=True)
        except InputError as error:
            raise InputError(str(error).replace(folder, file.name.rpartition("/")[0])) from error


def _fetch_header(file: HubFile, path: Path) -> None:
    """A header does not say how long it is, so more is fetched until it can be read."""
    have = 0
    wanted = _FIRST_HEADER_BYTES
    while have < MAX_HEADER_BYTES:
        with path.open("ab") as prefix:
            prefix.writelines(read_range(file, have, wanted))
        have = path.stat().st_size
        if have < wanted:  # that is the whole file
            return
        with suppress(HeaderCutOffError):
            read_header(path)
            return
        wanted += max(_LEAST_STEP_BYTES, wanted // 3)
    raise InputError(f"The header of {file.name} is longer than {format_bytes(MAX_HEADER_BYTES)}. Choose another file.")
