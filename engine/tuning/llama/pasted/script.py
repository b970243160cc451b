"""Follows the lines of a pasted script as far as the server's, and accounts for the others."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.build import PROGRAM
from rigtune.engine.tuning.llama.pasted.dashes import with_plain_dashes
from rigtune.engine.tuning.llama.pasted.prefix import Prefix, program_length, read_prefix
from rigtune.engine.tuning.llama.pasted.shell_words import ASSIGNMENT, UNSET, ShellCommand, commands_in, known

# Lines of an exported script, which may be pasted to tune again. Every trial does what they do.
_LAUNCHERS_OWN = re.compile(
    r'^(for variable in \$\(env .*_\*\) unset "\$variable" ;; esac; done|ulimit -S -l "\$\(ulimit -H -l\)")\r?$',
    re.MULTILINE,
)


@dataclass(frozen=True)
class ServerLine:
    prefix: Prefix
    program: list[str]  # with any subcommand
    arguments: list[str]


def server_line(text: str, topology: Topology, notes: list[str]) -> ServerLine:
    variables = dict(os.environ)
    surroundings = Prefix(Path.cwd())
    unknown_starter = None
    commands = commands_in(_LAUNCHERS_OWN.sub("", text), variables)
    for command in commands:
        words = command.words
        if any(program_length(words[index : index + 2]) for index in range(len(words))) and words[0] != "cd":
            prefix, rest = read_prefix(words, surroundings, topology)
            if length := program_length(rest):
                notes += prefix.notes
                _note_redirections(command, notes)
                return ServerLine(prefix, rest[:length], rest[length:] + _stray_flags(commands, notes))
            if rest and rest[0] not in ("pkill", "killall", "echo"):
                unknown_starter = rest[0]
        if not _follow(words, variables, surroundings):
            notes.append(_not_run(words))
    if unknown_starter:
        raise InputError(
            f"The command starts the server through {unknown_starter.replace(UNSET, '')[:60]!r}, which a trial cannot "
            "repeat. Paste the command without it."
        )
    raise InputError(f"The command does not start {PROGRAM}. Paste the one that serves your model.")


def _follow(words: list[str], variables: dict[str, str], surroundings: Prefix) -> bool:
    """Apply a line that sets the folder or variables, and return whether it was one."""
    if words[0] == "cd" and len(words) == 2:
        surroundings.directory /= known(words[1])
    elif words[0] == "unset":
        for name in words[1:]:
            if not name.startswith("-"):
                variables.pop(name, None)
                surroundings.remove_variable(name)
    elif words[0] == "export" or all(map(ASSIGNMENT.match, words)):
        is_export = words[0] == "export"
        for word in words[1:] if is_export else words:
            name, equals, value = word.partition("=")
            if equals:
                variables[name] = value
            if is_export or name in surroundings.variables or name in os.environ:
                surroundings.set_variable(name, variables.get(name, ""))
    elif words[0] != "set":  # the shell's own options do not reach the server
        return False
    return True


def _stray_flags(commands: Iterator[ShellCommand], notes: list[str]) -> list[str]:
    """Lines of flags right after the server's have lost their backslashes, or never had any, as in llama-swap."""
    arguments = []
    follows_the_server = True
    try:
        for command in commands:
            follows_the_server = follows_the_server and with_plain_dashes(command.words[0]).startswith("-")
            if follows_the_server:
                arguments += command.words
                _note_redirections(command, notes)
            else:
                notes.append(_not_run(command.words))
    except InputError as error:
        notes.append(f"What follows the server's line is not read. {error}")
    if arguments:
        notes.append(
            f"No backslash joins the line that starts with {_opening(arguments)}, but it is read as if one did."
        )
    return arguments


def _note_redirections(command: ShellCommand, notes: list[str]) -> None:
    for target in command.redirections:
        notes.append(f"The redirection to or from {target.replace(UNSET, '')[:80]!r} is not kept.")


def _not_run(words: list[str]) -> str:
    return f"The pasted line that starts with {_opening(words)} is not run or kept."


def _opening(words: list[str]) -> str:
    """No value is shown, since it may be a key."""
    return repr(words[0].partition("=")[0].replace(UNSET, "")[:40])
