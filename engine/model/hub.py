"""Finds `hf:OWNER/REPO/FILE` in a cache, or else fetches it with every shard."""

import logging
import os
import time
from pathlib import Path
from typing import Any

import platformdirs
from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Progress, Report
from rigtune.engine.base.files import moved_cache
from rigtune.engine.model.file import shard_names

_REPORT_SECONDS = 0.2


def download(name: str, report: Report) -> Path:
    parts = name.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"{name} does not name a file. Write it as hf:OWNER/REPO/FILE.gguf.")
    repository = "/".join(parts[:2])
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    shards = shard_names(parts[2])
    moved = moved_cache()
    folder = moved / "huggingface" if moved else None
    try:
        found = _already_here(repository, shards, folder)
        if found:
            return found
        paths = [
            hf_hub_download(
                repository, shard, cache_dir=folder, tqdm_class=_bar(f"Downloading {Path(shard).name}", report)
            )
            for shard in shards
        ]
    except errors.GatedRepoError as error:
        raise InputError(f"{repository} is gated. Accept its terms on huggingface.co, then set HF_TOKEN.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(f"Hugging Face has no {repository}. Check the name, or set HF_TOKEN if private.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{repository} has no file {parts[2]}, or lacks a shard of it. Check its files.") from error
    except Exception as error:  # the HTTP client's failures share no base with the disk's
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise RigtuneError(f"Cannot download {name}: {cause}. Check the network and disk, then try again.") from error
    return Path(paths[0])


def _already_here(repository: str, shards: list[str], own_folder: Path | None) -> Path | None:
    """llama.cpp's older builds keep flat names in their folder, and its later ones the hub's layout."""
    llama_folder = Path(os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp"))
    places: list[list[Any]] = [[llama_folder / f"{repository}/{shard}".replace("/", "_") for shard in shards]]
    for folder in (own_folder, None, llama_folder):
        places.append([try_to_load_from_cache(repository, shard, folder) for shard in shards])
    whole = (paths for paths in places if all(isinstance(p, str | Path) and Path(p).is_file() for p in paths))
    return next((Path(paths[0]) for paths in whole), None)


def _bar(stage: str, report: Report) -> Any:
    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), disable=True)
            self._reported_at = 0.0

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self.total and (self.n >= self.total or time.monotonic() > self._reported_at + _REPORT_SECONDS):
                self._reported_at = time.monotonic()
                report(Progress(stage, self.n, self.total))

    return Bar
