"""Fetches `hf:OWNER/REPO/FILE` into the Hugging Face cache, with every shard."""

import logging
import time
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download
from tqdm import tqdm

from rigtune.engine.errors import InputError, RigtuneError
from rigtune.engine.events import Progress, Report
from rigtune.engine.model.file import shard_names

_REPORT_SECONDS = 0.2


def download(name: str, report: Report) -> Path:
    parts = name.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"{name} does not name a file. Write it as hf:OWNER/REPO/FILE.gguf.")
    repository = "/".join(parts[:2])
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        paths = [
            hf_hub_download(repository, shard, tqdm_class=_bar(f"Downloading {Path(shard).name}", report))
            for shard in shard_names(parts[2])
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
