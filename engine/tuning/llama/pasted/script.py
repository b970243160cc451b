"""Follows the lines of a pasted script as far as the server's, and accounts for the others."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile
from pathlib import PurePath

from rigtune.engine.base.errors import InputError
from rigtune.engine.machine.topology import Topology
from rigtune.engine.tuning.llama.build import PROGRAM
from rigtune.engine.tuning.llama.pasted.dashes import with_plain_dashes
from rigtune.engine.tuning.llama.pasted.expansions import UNSET
from rigtune.engine.tuning.llama.pasted.prefix import Prefix, program_length, read_prefix
from rigtune.engine.tuning.llama.pasted.shell_state import ShellState
from rigtune.engine.tuning.llama.pasted.shell_words import ShellCommand, commands_in
from rigtune.engine.tuning.llama.pasted.wrapping import unwrapped

_BLOCK_DEPTHS = {"if": 1, "case": 1, "for": 1, "while": 1, "until": 1, "fi": -1, "esac": -1, "done": -1}
_BEFORE_A_COMMAND = ("then", "else", "do", "{")
_ONLY_NAME_IT = ("pkill", "killall", "pgrep", "echo", "which", "chmod", "cmake", "make")
_ENDS_AT_ONCE = {"--version", "--help", "-h", "--usage", "--list-devices", "--cache-list"}
_SHELLS = ("sh", "bash", "dash", "zsh")
_MOST_INNER_SHELLS = 8  # a variable could make one start itself


@dataclass(frozen=True)
class ServerLine:
    prefix: Prefix
    program: list[str]  # with any subcommand
    arguments: list[str]


def server_line(text: str, topology: Topology, notes: list[str]) -> ServerLine:
    state = ShellState()
    unknown_starter = None
    depth = 0  # of blocks such as `if`
    follows_a_test = False
    inner_shells = 0
    commands = commands_in(unwrapped(text, notes), state.variables)
    while command := next(commands, None):
        words = list(dropwhile(lambda word: word in _BEFORE_A_COMMAND, command.words))
        if not words:
            continue
        depth += _BLOCK_DEPTHS.get(words[0], 0)
        if words == ["("]:
            state.enter_subshell()
        elif words == [")"]:
            state.leave_subshell()
        elif state.follow(words):
            if depth > 0 or follows_a_test:
                notes.append(f"The line that starts with {_opening(words)} is followed, whatever its condition.")
        elif _names_the_server(words):
            prefix, rest = read_prefix(words, state.surroundings, topology)
            length = program_length(rest)
            if length and not _ENDS_AT_ONCE.intersection(rest):
                notes += prefix.notes
                _note_redirections(command, notes)
                return ServerLine(prefix, rest[:length], rest[length:] + _stray_flags(commands, notes))
            if _is_inner_shell(rest) and inner_shells < _MOST_INNER_SHELLS:
                inner_shells += 1
                _note_redirections(command, notes)
                state.start_shell_under(prefix)
                commands = chain(commands_in(rest[2], state.variables), commands)
                continue
            if rest and not length and rest[0] not in _ONLY_NAME_IT:
                unknown_starter = rest[0]
            notes.append(_not_run(words))
        else:
            notes.append(_not_run(words))
        follows_a_test = command.ending == "||" or (command.ending == "&&" and words[0] not in ("cd", "export"))
    if unknown_starter:
        raise InputError(
            f"The command starts the server through {unknown_starter.replace(UNSET, '')[:60]!r}, which a trial cannot "
            "repeat. Paste the command without it."
        )
    raise InputError(f"The command does not start {PROGRAM}. Paste the one that serves your model.")


def _is_inner_shell(words: list[str]) -> bool:
    return len(words) == 3 and PurePath(words[0]).name in _SHELLS and bool(re.fullmatch(r"-[a-z]*c", words[1]))


def _names_the_server(words: list[str]) -> bool:
    """Also within a word, which may be a command for another shell."""
    inner = [part for word in words for part in word.split()]
    return any(program_length(inner[index : index + 2]) for index in range(len(inner)))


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
            elif command.words != [")"]:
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
