"""Takes a pasted llama-server command apart: its model, the settings to tune, and everything to keep."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.errors import InputError
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.build import PROGRAM, Build, find_program, probe
from rigtune.engine.tuning.llama.command import OLD_LOAD_FLAGS, SPELLINGS, LlamaCommand, Option
from rigtune.engine.tuning.llama.prefix import read_prefix
from rigtune.engine.tuning.llama.settings import ALL_LAYERS, LlamaSettings
from rigtune.engine.tuning.llama.shell_words import ASSIGNMENT, UNSET, commands_in

_SECRET_FLAGS = {
    "--api-key": "LLAMA_API_KEY",
    "--hf-token": "HF_TOKEN",
    "--connect-code": "LLAMA_CONNECT_CODE",
    "--mcp-servers-json": "LLAMA_MCP_SERVERS_JSON",
}
_SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASS|CODE|CREDENTIALS)S?$|SERVERS_JSON", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")
_INHERITED = re.compile(r"LLAMA_ARG_|LLAMA_API_KEY$|GGML_|G?OMP_|(CUDA|HIP|ROCR)_VISIBLE_DEVICES$")
_DOWNLOADS = ("--hf-repo", "--hf-file", "--model-url", "--docker-repo")
_NAMES = {spelling: name for name, spellings in SPELLINGS.items() for spelling in spellings}
_WORDS = {"1": "on", "true": "on", "enabled": "on", "0": "off", "false": "off", "disabled": "off", "-1": "auto"}


@dataclass(frozen=True)
class Pasted:
    command: LlamaCommand
    settings: LlamaSettings
    model: str | None
    notes: list[str]


def read_pasted(text: str | None, llama_dir: Path | None, topology: Topology) -> Pasted:
    words, environment, directory, notes = _server_command(text or PROGRAM)
    start = next(index for index, word in enumerate(words) if _is_server(word))
    variables, settings = read_prefix(words[:start], topology)
    environment = (
        {name: value for name, value in os.environ.items() if _INHERITED.match(name)} | environment | variables
    )
    hidden = [n for n, value in environment.items() if _SECRET_NAME.search(n) or _PASSWORD_IN_URL.search(value)]
    environment = {name: _known(value) for name, value in environment.items() if name not in hidden}
    program = _locate(_known(words[start]), directory, llama_dir, environment)
    command = LlamaCommand(program=program, environment=environment, secrets={name: name for name in hidden})
    build = probe(program, environment, [])
    command.build, command.old_load_flags = build.version, "--load-mode" not in build.flags
    command.bare_flags = [f for f in ("--flash-attn", "--fit") if f in build.flags and not build.flags[f].takes_value]

    model, old_load_flags = environment.pop("LLAMA_ARG_MODEL", None), set[str]()
    command.host = environment.pop("LLAMA_ARG_HOST", command.host)
    command.port = _port(environment.pop("LLAMA_ARG_PORT", UNSET), build)
    for flag, *values in _options(words[start + 1 :], build):
        name = build.flags[flag].name if flag in build.flags else flag
        if name in _SECRET_FLAGS:
            command.secrets[name] = _SECRET_FLAGS[name]
        elif name == "--port" and values:
            command.port = _port(values[0], build)
        elif name == "--host" and values:
            command.host = _known(values[0])
        elif name == "--model" and values:
            model = _known(values[0])
        elif name in _DOWNLOADS:
            notes.append(f"{name} is replaced by the model's file.")
        elif name == "--cpu-moe":
            settings["cpu_moe"] = str(ALL_LAYERS)
        elif command.old_load_flags and name in ("--no-mmap", "--mlock", "--direct-io"):
            old_load_flags.add(name)
        elif flag in _NAMES and flag in build.flags and len(values) == build.flags[flag].takes_value:
            settings[_NAMES[flag]] = _known(values[0]) if values else "on"
        elif any(map(_PASSWORD_IN_URL.search, values)):
            command.secrets[name] = "LLAMA_" + name.strip("-").upper().replace("-", "_")
        else:
            command.options.append([name, *map(_known, values)])
    if old_load_flags:
        modes = (mode for mode, flags in OLD_LOAD_FLAGS.items() if set(flags) == old_load_flags)
        settings["load_mode"] = next(modes, "dio")
    named = [*(value for option in command.options for value in option[1:]), *environment.values()]
    if any(value and not value.startswith("/") and os.path.exists(directory / value) for value in named):  # noqa: PTH110
        command.directory = str(directory)
    return Pasted(command, _settings(settings, topology), model and str(directory / model), notes)


def _is_server(word: str) -> bool:
    return not ASSIGNMENT.match(word) and bool(re.search(r"(^|/)([\w.-]*llama[\w.-]*server[\w.-]*|server)$", word))


def _server_command(text: str) -> tuple[list[str], dict[str, str], Path, list[str]]:
    """Follow the lines before the server's, and return its words, exported variables, folder, and notes."""
    variables, exported, directory, notes = dict(os.environ), dict[str, str](), Path.cwd(), list[str]()
    for words in commands_in(text, variables):
        if words[0] == "cd" and len(words) == 2:
            directory /= _known(words[1])
        elif words[0] == "export" or all(map(ASSIGNMENT.match, words)):
            for name, assigns, value in (word.partition("=") for word in words[words[0] == "export" :]):
                variables[name] = value if assigns else variables.get(name, "")
                if words[0] == "export" or name in exported or name in os.environ:
                    exported[name] = variables[name]
        elif any(map(_is_server, words)) and words[0] not in ("pkill", "killall", "echo"):
            return words, exported, directory, notes
        elif words[0] != "set":
            notes.append(f"The pasted line that starts with {words[0].replace(UNSET, '')[:40]!r} is not run or kept.")
    raise InputError(f"The command does not start {PROGRAM}. Paste the one that serves your model.")


def _known(word: str) -> str:
    if UNSET in word:
        raise InputError(f"The command uses ${word.split(UNSET)[1]}, which is not set. Paste its assignment too.")
    return word


def _port(text: str, build: Build) -> int:
    if UNSET in text:  # as in a command from llama-swap, which fills it in
        return build.default_port
    if not (text.isdecimal() and len(text) < 6):
        raise InputError(f"The command's port {text[:40]!r} is not a number. Correct it.")
    return int(text)


def _locate(word: str, directory: Path, llama_dir: Path | None, environment: dict[str, str]) -> str:
    if not llama_dir and "/" in word:
        return str(directory / word)
    on_path = None if llama_dir else shutil.which(word, path=environment.get("PATH"))
    return str(Path(on_path).absolute()) if on_path else find_program(llama_dir)


def _options(words: list[str], build: Build) -> list[Option]:
    options: list[Option] = []
    for word in words:
        awaited = (
            bool(options) and len(options[-1]) == 1 and getattr(build.flags.get(options[-1][0]), "takes_value", False)
        )
        if re.match(r"--?[a-z]", word) and not (awaited and word not in build.flags):
            flag, equals, value = word.partition("=")
            options.append([flag.replace("_", "-"), *([value] if equals else [])])
        elif options:
            options[-1].append(word)
        else:
            raise InputError(f"The command has {word.replace(UNSET, '')[:40]!r} where a flag should be. Correct it.")
    return options


def _settings(texts: dict[str, str], topology: Topology) -> LlamaSettings:
    values: dict[str, object] = dict(texts)
    for name, text in texts.items():
        if name in ("threads", "batch_threads") and re.fullmatch(r"0|-\d+", text):  # which means every CPU
            values[name] = sum(len(core.cpus) for core in topology.cores)
        elif name == "gpu_layers" and text in ("all", "auto", "-1", "-2"):
            values[name] = ALL_LAYERS if text in ("all", "-2") else None
        elif name in ("flash_attention", "fit"):
            values[name] = _WORDS.get(text, text)
    try:
        return LlamaSettings(**values)  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"In the pasted command: {error}") from error
