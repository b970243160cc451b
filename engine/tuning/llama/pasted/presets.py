"""llama.cpp's INI files, and the one model of a router that is to be tuned."""

import re
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.build import Build, Flag
from rigtune.engine.tuning.llama.command import Option
from rigtune.engine.tuning.llama.pasted.expansions import known

SHARED = "*"
UNNAMED = "default"  # the keys before any section
MAX_INI_BYTES = 2**20
_ROUTER_KEYS = ("version", "load-on-startup", "stop-timeout", "dedup-cache-models")
_ROUTER_FLAG = re.compile(r"--(no-)?models-")
_MODEL_FLAGS = ("--model", "--hf-repo", "--model-url", "--docker-repo")
_FALSE = ("off", "disabled", "false", "0")


def read_ini(path: Path) -> dict[str, dict[str, str]]:
    """configparser reads another dialect: here ; and # start a comment anywhere, and no line continues."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_INI_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_INI_BYTES:
        raise InputError(f"{path} is over {MAX_INI_BYTES:,} bytes, which is too large for a preset. Check the path.")
    sections: dict[str, dict[str, str]] = {}
    section = UNNAMED
    for number, line in enumerate(re.split(r"\r\n?|\n", content.decode("utf-8-sig", "surrogateescape")), 1):
        line = re.split("[;#]", line)[0].strip(" \t")
        if header := re.fullmatch(r"\[([^]]+)]", line):
            section = header[1].strip()
            sections[section] = {}
        elif entry := re.fullmatch(r"([A-Za-z_][\w.-]*)[ \t]*=[ \t]*([^\0]*)", line):
            sections.setdefault(section, {})[entry[1]] = entry[2]
        elif line:
            raise InputError(f"Line {number} of {path} is neither [section] nor key = value. Correct it.")
    return sections


def flag_of(key: str, build: Build) -> Flag | None:
    """A key is a flag without its dashes, or the flag's variable."""
    by_variable = next((flag for flag in build.flags.values() if flag.variable == key), None)
    return build.flags.get(f"--{key}") or build.flags.get(f"-{key}") or by_variable


def options_of(entries: dict[str, str], build: Build) -> list[Option]:
    options = []
    for key, value in entries.items():
        flag = flag_of(key, build)
        if not flag:  # it is named later, with any other flag that the build lacks
            options.append([f"--{key}"] if value == "true" else [f"--{key}", value])
        elif flag.takes_value:
            options.append([flag.name, value])
        elif value not in _FALSE:
            options.append([flag.name])
        elif flag.opposite:
            options.append([flag.opposite])
    return options


def in_router_order(options: list[Option], build: Build) -> list[Option]:
    """A preset holds each flag once, and passes them on sorted by their first spellings."""
    last = {}
    for option in options:
        flag = build.flags.get(option[0])
        last[flag.first_spelling if flag else option[0]] = option
    return [last[spelling] for spelling in sorted(last)]


def without_router(
    defaults: list[Option], arguments: list[Option], wanted: str | None, directory: Path, build: Build, notes: list[str]
) -> tuple[list[Option], bool]:
    """Return the options that a router would give one model's server, and whether `wanted` was that model's name.

    A preset overrules the `defaults` of variables and config.ini, and the router's own `arguments` overrule a preset.
    """
    options = defaults + arguments
    routers = {option[0]: known(option[-1]) for option in options if _ROUTER_FLAG.match(option[0])}
    if not routers or any(option[0] in _MODEL_FLAGS for option in options):
        return options, False
    sections = read_ini(directory / routers["--models-preset"]) if "--models-preset" in routers else {}
    entries = {
        name: options_of({key: value for key, value in section.items() if key not in _ROUTER_KEYS}, build)
        for name, section in sections.items()
    }
    shared = entries.pop(SHARED, [])
    models = _models_in(directory / routers["--models-dir"]) if "--models-dir" in routers else {}
    for name, own in entries.items():
        if any(option[0] in _MODEL_FLAGS for option in (*shared, *own)) or name in models:
            models[name] = [*models.get(name, []), *own]
        elif "/" in name:  # a model in the cache goes by its repository
            models[name] = [["--hf-repo", name], *own]
    chosen = _choose(models, wanted, directory)
    merged = [*shared, *models.get(chosen or "", []), *arguments]
    if chosen:
        merged.append(["--alias", chosen])  # by which clients ask for it
    notes.append(f"The router's model {chosen or wanted} is tuned alone, without {', '.join(routers)}.")
    options = [option for option in (*defaults, *in_router_order(merged, build)) if option[0] not in routers]
    return options, chosen is not None and chosen == wanted


def _models_in(folder: Path) -> dict[str, list[Option]]:
    """Each file is a model, and so is each folder of files."""
    models = {path.stem: [["--model", str(path)]] for path in sorted(folder.glob("*.gguf"))}
    for path in sorted(folder.glob("*/*.gguf")):
        flag = "--mmproj" if "mmproj" in path.name else "--model"
        options = models.setdefault(path.parent.name, [])
        is_draft = path.name.startswith(("mtp-", "dspark-", "dflash-"))
        if not is_draft and all(option[0] != flag for option in options):
            options.append([flag, str(path)])
    return models


def _choose(models: dict[str, list[Option]], wanted: str | None, directory: Path) -> str | None:
    """None: `wanted` is a model that the router has no settings for."""
    if wanted in models:
        return wanted
    if not wanted and len(models) == 1:
        return next(iter(models))
    if wanted and (wanted.startswith("hf:") or Path(wanted).is_file()):
        for name, options in models.items():
            paths = [(directory / option[-1]).resolve() for option in options if option[0] == "--model"]
            if Path(wanted).resolve() in paths:
                return name
        return None
    if not models:
        raise InputError("The router has no model. Give one, as in rigtune tune MODEL --from ...")
    raise InputError(
        f"The router has the models {', '.join(models)}. Choose one by its name, as in rigtune tune NAME --from ..."
    )
