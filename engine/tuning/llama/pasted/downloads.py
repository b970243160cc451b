"""Finds the files that -hf, -hfd and their like stand for, in llama.cpp's own cache. Nothing is fetched."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.model.file import shard_names
from rigtune.engine.tuning.llama.command import Option
from rigtune.engine.tuning.llama.levers.spelling import DRAFT_FLAGS
from rigtune.engine.tuning.llama.pasted.expansions import known

DOWNLOAD_FLAGS = ("--hf-repo", "--hf-file", "--model-url", "--docker-repo")
DRAFT_REPOSITORY_FLAGS = ("--hf-repo-draft", "--spec-draft-hf")
_FOR_OTHER_FILES = (*DRAFT_REPOSITORY_FLAGS, *DRAFT_FLAGS, "--mmproj-url", "--mmproj", "--hf-repo-v", "--hf-file-v")
# By --spec-type, how the name of a repository's file for it starts. llama.cpp prefers them in this order.
_DRAFT_FILES = {"draft-mtp": "mtp-", "draft-dspark": "dspark-", "draft-dflash": "dflash-", "draft-eagle3": "eagle3-"}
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
_ADVICE = "Start that command once to fetch it, or name the file itself."


def cached_model(downloads: dict[str, str], variables: Mapping[str, str]) -> tuple[Path, Path | None]:
    """Return the model, and the projector for images that llama.cpp would load with it."""
    if "--hf-repo" in downloads:
        return _from_the_hub(downloads["--hf-repo"], downloads.get("--hf-file"), variables)
    if "--model-url" in downloads:
        return _from_a_url(downloads["--model-url"], variables), None
    raise InputError(f"Rigtune cannot find the file that {', '.join(downloads)} stands for. Give it as MODEL.")


def with_cached_files(options: list[Option], variables: Mapping[str, str], notes: list[str]) -> list[Option]:
    """Put files in place of the flags that would fetch a draft model, a projector or a vocoder."""
    values = {option[0]: known(option[1]) for option in options if len(option) == 2 and option[0] in _FOR_OTHER_FILES}
    types = ",".join(option[-1] for option in options if option[0] == "--spec-type")
    found: list[Option] = []
    fetching = []
    if flag := next((flag for flag in DRAFT_REPOSITORY_FLAGS if flag in values), None):
        named = next((values[other] for other in DRAFT_FLAGS if other in values), None)  # then within the repository
        path, kind = _draft_from_the_hub(values[flag], named, types, variables)
        found.append(["--model-draft", str(path)])
        if kind and not types:
            found.append(["--spec-type", kind])
        fetching += [*DRAFT_REPOSITORY_FLAGS, *DRAFT_FLAGS]
    if "--mmproj-url" in values:
        found.append(["--mmproj", values.get("--mmproj") or str(_from_a_url(values["--mmproj-url"], variables))])
        fetching += ["--mmproj-url", "--mmproj"]
    if "--hf-repo-v" in values:
        path, _ = _from_the_hub(values["--hf-repo-v"], values.get("--hf-file-v"), variables)
        found.append(["--model-vocoder", str(path)])
        fetching += ["--hf-repo-v", "--hf-file-v"]
    notes += [f"{shlex.join(option)} is used, so that nothing is fetched." for option in found]
    return [option for option in options if option[0] not in fetching] + found


def _from_a_url(url: str, variables: Mapping[str, str]) -> Path:
    name = re.split("[?#]", url)[0].rpartition("/")[2]
    path = _flat_cache(variables) / name
    if not path.is_file():
        raise InputError(f"{name} is not in llama.cpp's cache, {path.parent}. {_ADVICE}")
    return path


def _draft_from_the_hub(
    name: str, wanted_file: str | None, types: str, variables: Mapping[str, str]
) -> tuple[Path, str | None]:
    """Return the file, and its type of speculation where the file's name tells that."""
    repository, _, tag = name.partition(":")
    files = {} if wanted_file else _cached_files(repository, variables)
    for kind, start in _DRAFT_FILES.items():
        paths = [path for path in files.values() if start in path.name]
        if paths and (kind in types or not types):
            return next((path for path in paths if tag.lower() in path.name.lower()), paths[0]), kind
    return _from_the_hub(name, wanted_file, variables)[0], None


def _cached_files(repository: str, variables: Mapping[str, str]) -> dict[str, Path]:
    if files := _snapshot_files(_hub_cache(variables) / f"models--{repository.replace('/', '--')}"):
        return files
    start = repository.replace("/", "_") + "_"  # older builds keep OWNER_REPO_FILE in one folder
    flat = sorted(path for path in _flat_cache(variables).glob("*.gguf") if path.name.startswith(start))
    return {path.name.removeprefix(start): path for path in flat}


def _from_the_hub(name: str, wanted_file: str | None, variables: Mapping[str, str]) -> tuple[Path, Path | None]:
    repository, _, tag = name.partition(":")
    hub = _hub_cache(variables)
    files = _cached_files(repository, variables)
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
