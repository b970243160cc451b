"""Finds the model that a person named."""

import os
from pathlib import Path

from rigtune.engine.base.events import Report
from rigtune.engine.base.files import moved_cache
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import ModelFile, open_model
from rigtune.engine.model.synthetic import built_in_model


def find_model(name: str | os.PathLike[str] | None, report: Report, header_only: bool = False) -> ModelFile:
    """Open a GGUF path, `hf:OWNER/REPO/FILE`, or for None the built-in model."""
    if name is None:
        return open_model(built_in_model(sum(l3.size_bytes or 0 for l3 in read_topology().l3_domains), report))
    if isinstance(name, str) and name.startswith("hf:"):
        if moved := moved_cache():  # the hub reads this as it is imported
            os.environ.setdefault("HF_XET_CACHE", str(moved / "huggingface-xet"))
        from rigtune.engine.model.hub import download  # slow to import

        return open_model(download(name, report))
    return open_model(expanded(name), header_only)


def expanded(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
