"""Puts the parts of a pasted command together: its model, the settings to tune, and everything to keep."""

import glob
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePath

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.build import PROGRAM, Build, find_program, probe
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.pasted import dashes, unseen
from rigtune.engine.tuning.llama.pasted.arguments import options_in
from rigtune.engine.tuning.llama.pasted.downloads import cached_model, with_cached_files
from rigtune.engine.tuning.llama.pasted.environment import environment_of, is_secret
from rigtune.engine.tuning.llama.pasted.expansions import known
from rigtune.engine.tuning.llama.pasted.presets import without_router
from rigtune.engine.tuning.llama.pasted.script import ServerLine, server_line
from rigtune.engine.tuning.llama.pasted.sorting import Sorter
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.llama.start import start_of

_KEY = "LLAMA_API_KEY"
_PROJECTOR_FLAGS = ("--mmproj", "--no-mmproj", "--no-mmproj-auto")


@dataclass(frozen=True)
class Pasted:
    command: LlamaCommand
    settings: LlamaSettings
    model: str | None
    notes: list[str]


def read_pasted(
    text: str | None, llama_dir: Path | None, topology: Topology, model: str | None = None, is_own_build: bool = True
) -> Pasted:
    """`model` takes the place of the command's own, or chooses among a router's.

    A build other than the command's own does without the options that it refuses.
    """
    notes: list[str] = []
    line = server_line(text or PROGRAM, topology, notes)
    directory = line.prefix.directory
    environment = environment_of(line.prefix, notes)
    command = _bare_command(line, llama_dir, environment, notes)
    variables = start_of(command, LlamaSettings(), "").environment_over(os.environ)
    config = unseen.user_config(variables)
    build = _adapt_to_build(command, config)

    before, after = unseen.variable_options(environment, build, notes)
    _store_environment(command, environment, build, notes)
    arguments = options_in(line.arguments, build, notes)
    defaults = unseen.config_options(config, build, notes) + before
    options, model_is_a_name = without_router(defaults, arguments + after, model, directory, build, notes)
    if model_is_a_name:
        model = None
    sorter = Sorter(command, build, notes)
    sorter.leaves_out_refused = not is_own_build
    for option in with_cached_files(options, variables, notes):
        sorter.add(option)
    model = _model_of(sorter, model, command, variables, directory, notes)

    binding = line.prefix.binding
    notes += binding.apply_masks(command.options, topology)
    settings = sorter.settings(format_ids(binding.cpus) or None, binding.memory, topology)
    if not _needs_its_directory(command, directory):
        command.directory = None
    if build.knows_its_devices:
        command.gpu_count = len(build.devices)
    return Pasted(command, settings, model, list(dict.fromkeys(notes)))


def _bare_command(
    line: ServerLine, llama_dir: Path | None, environment: dict[str, str], notes: list[str]
) -> LlamaCommand:
    """Enough to ask the build what it can do."""
    prefix = line.prefix
    typed = known(line.program[0])
    name = dashes.with_plain_dashes(PurePath(typed).name)
    if name != PurePath(typed).name:
        notes.append(dashes.note_on(PurePath(typed).name, name))
        typed = typed.removesuffix(PurePath(typed).name) + name
    program = _locate(typed, prefix.directory, llama_dir, environment)
    subcommand = line.program[1] if line.program[1:] else None
    if (found := PurePath(program).name) != name:
        notes.append(f"{program} is started in place of {name}.")
        subcommand = "serve" if found == "llama" else None
    return LlamaCommand(
        program=program,
        subcommand=subcommand,
        prefix=prefix.kept,
        numactl_flags=prefix.binding.numactl_flags,
        directory=str(prefix.directory),
        environment={
            name: known(value)
            for name, value in environment.items()
            if not is_secret(name, value) and not name.startswith("LLAMA_ARG_")
        },
        unset=prefix.unset,
    )


def _locate(word: str, directory: Path, llama_dir: Path | None, environment: dict[str, str]) -> str:
    if not llama_dir:
        if "/" in word:
            return str(directory / word)
        if on_path := shutil.which(word, path=environment.get("PATH")):
            return str(Path(on_path).absolute())
    return find_program(llama_dir, ("llama", PROGRAM) if PurePath(word).name == "llama" else (PROGRAM,))


def _adapt_to_build(command: LlamaCommand, config: Path) -> Build:
    if config.is_file():
        command.config_home = unseen.NO_CONFIG_HOME
    build = probe(command)
    if build.reads_config:  # a config.ini may be written later
        command.config_home = unseen.NO_CONFIG_HOME
    command.port = build.default_port
    build.adapt(command)
    return build


def _store_environment(command: LlamaCommand, environment: dict[str, str], build: Build, notes: list[str]) -> None:
    for name, value in environment.items():
        if is_secret(name, value):
            command.secrets[name] = name
        else:
            command.environment[name] = known(value)
    if _KEY in environment and all(flag.variable != _KEY for flag in build.flags.values()):
        command.secrets["--api-key"] = _KEY
        notes.append(f"This build does not list {_KEY}, so launchers pass that key as --api-key.")


def _model_of(
    sorter: Sorter,
    given: str | None,
    command: LlamaCommand,
    variables: dict[str, str],
    directory: Path,
    notes: list[str],
) -> str | None:
    own = sorter.model and _model_path(sorter.model, directory, notes)
    if given and own and Path(given).absolute() != Path(own):
        notes.append(f"{given} is tuned in place of the command's {sorter.model}.")
    model = given or own
    if not sorter.downloads:
        return model
    if not model:
        path, projector = cached_model(sorter.downloads, variables)
        model = str(directory / path)
        if projector and not command.value_of(*_PROJECTOR_FLAGS):
            sorter.add(["--mmproj", str(directory / projector)])
    notes.append(f"The file {model} takes the place of {' and '.join(sorter.downloads)}.")
    return model


def _model_path(word: str, directory: Path, notes: list[str]) -> str:
    """A pattern often spares typing a snapshot's hash or the number of shards."""
    matches = glob.glob(word, root_dir=directory)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if len(matches) == 1 and not os.path.exists(directory / word):  # noqa: PTH110 (Path.exists raises on a long name)
        notes.append(f"The pattern {word} is read as {matches[0]}.")
        word = matches[0]
    return str(directory / word)


def _needs_its_directory(command: LlamaCommand, directory: Path) -> bool:
    """It was changed to, or something is named relative to it."""
    values = [*(value for option in command.options for value in option[1:]), *command.environment.values()]
    names = [name for value in values for name in (value, *re.split("[:,]", value))]
    relative = [name for name in (*names, *command.prefix[:1]) if name and not name.startswith("/")]
    exists = os.path.exists  # which, unlike Path.exists, takes any text
    return directory != Path.cwd() or any(exists(directory / name) for name in relative)
