"""Turns what steers a server from outside its command, LLAMA_ARG_ variables and config.ini, into options."""

import re
from pathlib import Path

from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import Option
from rigtune.engine.tuning.llama.pasted import presets

SYSTEM_CONFIG = Path("/etc/llama.cpp/config.ini")
NO_CONFIG_HOME = "/nonexistent"
# The variables of ik_llama.cpp, whose --help lists none. A pair is the flag for true and the flag for false.
_UNLISTED_VALUES = {
    "MODEL": "--model",
    "MODEL_URL": "--model-url",
    "MODEL_ALIAS": "--alias",
    "HF_REPO": "--hf-repo",
    "HF_FILE": "--hf-file",
    "THREADS": "--threads",
    "CTX_SIZE": "--ctx-size",
    "N_PARALLEL": "--parallel",
    "BATCH": "--batch-size",
    "UBATCH": "--ubatch-size",
    "N_GPU_LAYERS": "--n-gpu-layers",
    "CACHE_TYPE_K": "--cache-type-k",
    "CACHE_TYPE_V": "--cache-type-v",
    "HOST": "--host",
    "PORT": "--port",
}
_UNLISTED_SWITCHES = {
    "FLASH_ATTN": (["--flash-attn", "on"], ["--flash-attn", "off"]),
    "MLOCK": (["--mlock"], []),
}
_ADDS_EACH_TIME = re.compile(r"--(lora|control-vector|override-)")


def variable_options(environment: dict[str, str], build: Build, notes: list[str]) -> tuple[list[Option], list[Option]]:
    """Take the variables that stand for flags out of `environment`. Return those before and after the arguments."""
    names = [name for name in environment if name.startswith("LLAMA_ARG_")]
    before = _listed_options(environment, build)
    after = []
    if not any(flag.variable for flag in build.flags.values()):
        for option in _unlisted_options(environment):
            # Such a build lets a variable overrule a flag. That is not followed where it could open the server wider.
            if option[0] in ("--host", "--port"):
                before.append(option)
            else:
                after.append(option)
    if taken := [name for name in names if name not in environment]:
        notes.append(f"These variables are read as the flags that they stand for: {', '.join(taken)}.")
    if kept := [name for name in names if name in environment]:
        notes.append(f"These variables are kept in trials and launchers: {', '.join(kept)}.")
    return before, after


def user_config(variables: dict[str, str]) -> Path:
    folder = variables.get("XDG_CONFIG_HOME") or Path(variables.get("HOME") or Path.home(), ".config")
    return Path(folder, "llama.cpp", "config.ini")


def config_options(config: Path, build: Build, notes: list[str]) -> list[Option]:
    """The user's file is then hidden from the server. The system's cannot be."""
    options = []
    for path in (SYSTEM_CONFIG, config):
        if not path.is_file():
            continue
        if not build.reads_config:
            notes.append(f"{path} is not used: this build shows no sign of reading it.")
            continue
        sections = presets.read_ini(path)
        found = []
        for section in (presets.SHARED, presets.UNNAMED):
            entries = {key: value for key, value in sections.get(section, {}).items() if presets.flag_of(key, build)}
            found += presets.in_router_order(presets.options_of(entries, build), build)
        flags = ", ".join(option[0] for option in found) or "nothing"
        if path == SYSTEM_CONFIG:
            options += [option for option in found if not _ADDS_EACH_TIME.match(option[0])]
            notes.append(f"{path} gives {flags}. The server always reads it, so tune again if it changes.")
        else:
            options += found
            notes.append(f"{path} gives {flags}. That is now part of the command, which no longer reads the file.")
    return options


def _listed_options(environment: dict[str, str], build: Build) -> list[Option]:
    options = []
    for flag in build.flags.values():  # in the order in which the server reads them
        if not flag.variable or not flag.variable.startswith("LLAMA_ARG_") or _is_secret(flag.variable):
            continue
        value = environment.pop(flag.variable, None)
        if flag.opposite and environment.pop(flag.variable.replace("_ARG_", "_ARG_NO_"), None) is not None:
            value = "false"
        if value is not None:
            options += presets.options_of({flag.variable: value}, build)
    return options


def _unlisted_options(environment: dict[str, str]) -> list[Option]:
    options = []
    for name, flag in _UNLISTED_VALUES.items():
        if (value := environment.pop(f"LLAMA_ARG_{name}", None)) is not None:
            options.append([flag, value])
    for name, (when_true, when_false) in _UNLISTED_SWITCHES.items():
        if (value := environment.pop(f"LLAMA_ARG_{name}", None)) is not None:
            options.append(when_true if value in ("1", "true") else when_false)
    return [option for option in options if option]


def _is_secret(variable: str) -> bool:
    """As a flag, its value would show in the list of processes."""
    return variable.endswith(("_KEY", "_CODE", "SERVERS_JSON"))
