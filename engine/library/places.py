"""The folders that may hold models: the user's own, and those of the programs that download them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.files import data_directory, moved_cache, require_utf8, write_text
from rigtune.engine.library.entries import Place, Source
from rigtune.engine.model.sources import expanded

OLLAMA_SERVICE_FOLDER = Path("/usr/share/ollama/.ollama/models")


class _Folders(msgspec.Struct):
    folders: list[str]
    format: Literal[1] = 1


class _LmStudioSettings(msgspec.Struct, rename="camel"):
    downloads_folder: str = ""


def places(more_folders: list[Path]) -> list[Place]:
    """The user's come first, so that a file that is in two places is listed as theirs."""
    remembered = remembered_folders()
    own = [Place("folder", folder, remembered=True) for folder in remembered]
    own += [Place("folder", str(folder)) for folder in more_folders if str(folder) not in remembered]
    caches: dict[Source, list[Path]] = {
        "huggingface": _hugging_face(),
        "lmstudio": _lm_studio(),
        "ollama": _ollama(),
        "llama.cpp": [Path(os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp"))],
    }
    theirs = [Place(source, str(folder.absolute())) for source, folders in caches.items() for folder in folders]
    return list(dict.fromkeys(own + theirs))


def existing_folder(name: str) -> Path:
    folder = _absolute(name)
    if not name or not os.path.lexists(folder):
        raise InputError(f"There is no folder {name}. Check the path.")
    if os.path.isfile(folder):  # noqa: PTH113 (Path.is_file raises where a folder may not be read)
        raise InputError(f"{name} is a file. Give the folder that holds it.")
    return folder


def remembered_folders() -> list[str]:
    path = _list_path()
    if not path.exists():
        return []
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Folders).folders
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or from a later Rigtune: {error}. Correct or remove it.") from error


def change_remembered(added: list[str], forgotten: list[str]) -> None:
    folders = list(dict.fromkeys([*remembered_folders(), *(str(existing_folder(name)) for name in added)]))
    for name in forgotten:
        if str(_absolute(name)) not in folders:
            raise InputError(f"{name} is not a remembered folder. They are: {', '.join(folders) or 'none'}.")
        folders.remove(str(_absolute(name)))
    require_utf8(folders)
    write_text(_list_path(), msgspec.json.format(msgspec.json.encode(_Folders(folders))).decode() + "\n")


def _list_path() -> Path:
    return data_directory() / "folders.json"


def _absolute(name: str) -> Path:
    return Path(os.path.normpath(expanded(name).absolute()))


def _hugging_face() -> list[Path]:
    """As `huggingface_hub` finds its cache, which takes too long to import for that. llama.cpp shares it."""
    home = os.environ.get("HF_HOME") or platformdirs.user_cache_path("huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    moved = moved_cache()
    return [expanded(os.path.expandvars(cache)), *([moved / "huggingface"] if moved else [])]


def _lm_studio() -> list[Path]:
    """A pointer names its home, whose settings may move the models elsewhere."""
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache/lm-studio"]
    with suppress(OSError, UnicodeDecodeError):
        if pointed := (Path.home() / ".lmstudio-home-pointer").read_text(encoding="utf-8-sig").strip().strip('"'):
            homes.insert(0, Path(pointed))
    folders = []
    for home in homes:
        with suppress(OSError, UnicodeDecodeError, msgspec.DecodeError):
            text = (home / "settings.json").read_text(encoding="utf-8-sig")
            if moved := msgspec.json.decode(text, type=_LmStudioSettings).downloads_folder:
                folders.append(expanded(moved))
        folders.append(home / "models")
    return folders


def _ollama() -> list[Path]:
    """The service that its installer sets up runs as another user."""
    named = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")
    return [Path(named) if named else Path.home() / ".ollama/models", OLLAMA_SERVICE_FOLDER]
