"""Finds the model that a person named."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rigtune.engine.base.events import Report, ignore
from rigtune.engine.base.files import moved_cache
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import ModelFile, open_model
from rigtune.engine.model.synthetic import built_in_model

ModelName = str | os.PathLike[str] | None


def find_model(name: ModelName, report: Report, watch: Report = ignore) -> ModelFile:
    """Open a GGUF path, `hf:OWNER/REPO/FILE`, or for None the built-in model. `watch` follows a download."""
    if name is None:
        return open_model(built_in_model(sum(l3.size_bytes or 0 for l3 in read_topology().l3_domains), report))
    if is_on_hub(name):
        if moved := moved_cache():  # the hub reads this as it is imported
            os.environ.setdefault("HF_XET_CACHE", str(moved / "huggingface-xet"))
        from rigtune.engine.model.download import download  # slow to import

        return open_model(download(str(name), report, watch))
    return open_model(expanded(name))


@contextmanager
def find_header(name: ModelName, report: Report) -> Iterator[ModelFile]:
    """As `find_model`, but the file may be cut off, and of one on the hub no more is fetched than its header."""
    if name is None:
        yield find_model(None, report)
    elif is_on_hub(name):
        from rigtune.engine.model.hub import HubFile, already_here, remote_header

        file = HubFile.named(str(name))
        if path := already_here(file):
            yield open_model(path, header_only=True)
        else:
            with remote_header(file) as model:
                yield model
    else:
        yield open_model(expanded(name), header_only=True)


def is_on_hub(name: ModelName) -> bool:
    return isinstance(name, str) and name.startswith("hf:")


def expanded(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
