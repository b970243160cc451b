"""Finds the file that -hf or --model-url stands for, in llama.cpp's own cache. Nothing is fetched."""

import re
from collections.abc import Mapping
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.model.file import shard_names

DOWNLOAD_FLAGS = ("--hf-repo", "--hf-file", "--model-url", "--docker-repo")
# The first of these variables that is set gives the cache.
_HUB_CACHES = {
    "LLAMA_CACHE": "",
    "HF_HUB_CACHE": "",
    "HUGGINGFACE_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
}
_USUAL_TAGS = ("Q4_K_M", "Q8_0")
_NOT_A_MODEL = re.compile(r"imatrix|mmproj|mtp-|dflash-|eagle3-|dspark-")
_ADVICE = "Start that command once to fetch it, or give the file as MODEL."


def cached_model(downloads: dict[str, str], variables: Mapping[str, str]) -> tuple[Path, Path | None]:
    """Return the model, and the projector for images that llama.cpp would load with it."""
    if "--hf-repo" in downloads:
        return _from_the_hub(downloads["--hf-repo"], downloads.get("--hf-file"), variables)
    if "--model-url" in downloads:
        name = re.split("[?#]", downloads["--model-url"])[0].rpartition("/")[2]
        if (path := _flat_cache(variables) / name).is_file():
            return path, None
        raise InputError(f"{name} is not in llama.cpp's cache, {path.parent}. {_ADVICE}")
    raise InputError(f"Rigtune cannot find the file that {', '.join(downloads)} stands for. Give it as MODEL.")


def _from_the_hub(name: str, wanted_file: str | None, variables: Mapping[str, str]) -> tuple[Path, Path | None]:
    repository, _, tag = name.partition(":")
    hub = _hub_cache(variables)
    files = _snapshot_files(hub / f"models--{repository.replace('/', '--')}")
    if not files:  # older builds keep OWNER_REPO_FILE in one folder
        start = repository.replace("/", "_") + "_"
        flat = sorted(path for path in _flat_cache(variables).glob("*.gguf") if path.name.startswith(start))
        files = {path.name.removeprefix(start): path for path in flat}
    if wanted_file:
        model = files.get(wanted_file) or files.get(wanted_file.replace("/", "_"))
    else:
        model = _tagged(files, "" if tag == "latest" else tag)
    if not model:
        others = f" Of that repository it holds {', '.join(files)}." if files else ""
        raise InputError(f"{wanted_file or name} is not in llama.cpp's cache, {hub}.{others} {_ADVICE}")
    projectors = [path for path in files.values() if "mmproj" in path.name and model.is_relative_to(path.parent)]
    return model, projectors[0] if projectors else None


def _snapshot_files(repository: Path) -> dict[str, Path]:
    references = sorted(repository.glob("refs/*"), key=lambda reference: reference.name != "main")
    for reference in filter(Path.is_file, references):
        snapshot = repository / "snapshots" / reference.read_text(errors="replace").strip()
        return {str(path.relative_to(snapshot)): path for path in sorted(snapshot.rglob("*.gguf")) if path.is_file()}
    return {}


def _tagged(files: dict[str, Path], tag: str) -> Path | None:
    models = {
        name: path
        for name, path in files.items()
        if not _NOT_A_MODEL.search(Path(name).name) and shard_names(path.name)[:1] == [path.name]
    }
    for candidate in [tag] if tag else _USUAL_TAGS:
        for name, path in models.items():
            if re.search(rf"(^|[-./]){re.escape(candidate)}[.-]", name, re.IGNORECASE):  # so F16 is not BF16
                return path
    return None if tag else next(iter(models.values()), None)


def _hub_cache(variables: Mapping[str, str]) -> Path:
    for name, inner in _HUB_CACHES.items():
        if variables.get(name):
            return Path(variables[name], inner)
    return Path(variables.get("HOME") or Path.home(), ".cache/huggingface/hub")


def _flat_cache(variables: Mapping[str, str]) -> Path:
    caches = variables.get("XDG_CACHE_HOME") or Path(variables.get("HOME") or Path.home(), ".cache")
    return Path(variables.get("LLAMA_CACHE") or Path(caches, "llama.cpp"))
