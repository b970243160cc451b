"""Splits pasted text into commands and words as a shell would, and runs nothing."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rigtune.engine.base.errors import InputError

MAX_PASTE_CHARACTERS = 100_000
UNSET = "\0"  # marks a word that holds a variable with no value, followed by the variable's name
# What forums and word processors make of quotes and spaces.
_TYPOGRAPHY = (
    dict.fromkeys(map(ord, "\u201c\u201d"), '"')
    | dict.fromkeys(map(ord, "\u2018\u2019"), "'")
    | dict.fromkeys(map(ord, "\u00a0\u2002\u2003\u2007\u2009\u202f"), " ")
    | dict.fromkeys(map(ord, "\ufeff\u200b\u2060\r\0"), "")
)
_VARIABLE = r"""\$\(nproc\)|\$\{[^}]*\}|\$\w+|\$[@*]"""
_PIECE = re.compile(
    rf"""(?P<space>[ \t]+|\\[ \t]*(?:\n|\Z))|(?P<redirect>(?:&|\d)?[<>]+&?)|(?P<end>[\n;&]+|\|+)
    |'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)|(?P<variable>{_VARIABLE})|(?P<plain>.)""",
    re.VERBOSE | re.DOTALL,
)
_HOME_MAY_FOLLOW = re.compile(r"(\w+=(.*:)?)?")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass
class ShellCommand:
    words: list[str] = field(default_factory=list)
    redirections: list[str] = field(default_factory=list)  # the files that < and > name


class _Splitter:
    """Gathers pieces into words, and words into a command."""

    def __init__(self) -> None:
        self.command = ShellCommand()
        self.word: str | None = None
        self.redirection: str | None = None  # the operator whose target comes next

    def add(self, text: str) -> None:
        self.word = (self.word or "") + text

    def add_unquoted(self, value: str) -> None:
        for index, part in enumerate(re.split(r"[ \t\n]+", value)):
            if index:
                self.end_word()
            if part:
                self.add(part)

    def end_word(self) -> None:
        if self.word is None:
            return
        if not self.redirection:
            self.command.words.append(self.word)
        elif not (self.redirection.endswith("&") and self.word.isdecimal()):  # 2>&1 names no file
            self.command.redirections.append(self.word)
        self.word = None
        self.redirection = None

    def end_command(self) -> ShellCommand:
        self.end_word()
        command = self.command
        self.command = ShellCommand()
        self.redirection = None
        return command


def commands_in(text: str, variables: Mapping[str, str]) -> Iterator[ShellCommand]:
    """`variables` is read as each command is reached, so the caller can apply assignments on the way."""
    if len(text) > MAX_PASTE_CHARACTERS:
        raise InputError(f"The command is longer than {MAX_PASTE_CHARACTERS:,} characters. Paste only the command.")
    text = re.sub(r"^[ \t]*(```.*|\$ )", "", text.translate(_TYPOGRAPHY), flags=re.MULTILINE) + "\n\n"
    splitter = _Splitter()
    place = 0
    while piece := _PIECE.match(text, place):
        kind = piece.lastgroup or ""
        found = piece[kind]
        place = piece.end()
        assignment = ASSIGNMENT.match(splitter.word or "")
        if kind == "space":
            splitter.end_word()
        elif kind == "redirect":
            if splitter.word is not None and found[0].isdigit():  # the digit ends a word, as in 8>log
                splitter.add(found[0])
            splitter.end_word()
            splitter.redirection = found
        elif kind == "end":
            command = splitter.end_command()
            if command.words:
                yield command
        elif kind == "plain" and found == "#" and splitter.word is None:
            place = text.index("\n", place)
        elif kind == "plain" and (found in "'\"`" or text.startswith("$(", place - 1)):
            raise _refusal(found)
        elif kind == "plain" and found == "~" and _HOME_MAY_FOLLOW.fullmatch(splitter.word or ""):
            splitter.add(variables.get("HOME", "~") if text[place] in "/: \n" else found)
        elif kind == "variable" and not assignment:
            splitter.add_unquoted(_value(found, variables))
        elif kind in ("variable", "double"):
            if piece[0] not in ('"$@"', '"$*"'):
                # A list of folders is often added to before it is set, as in LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH.
                itself = {assignment[1]: ""} if assignment else {}
                splitter.add(_expand(found, {**itself, **variables}))
        else:
            splitter.add(found)


def known(word: str) -> str:
    """Return a word that holds no variable without a value."""
    if UNSET in word:
        raise InputError(f"The command uses ${word.split(UNSET)[1]}, which is not set. Paste its assignment too.")
    return word


def _refusal(character: str) -> InputError:
    if character in "'\"":
        return InputError(f"The command has a {character} that is never closed. Paste all of it.")
    return InputError("The command runs another inside $(...) or backticks, which is not done. Put its result there.")


def _expand(quoted: str, variables: Mapping[str, str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match[0] in ("`", "$("):
            raise _refusal("`")
        return match[0][1].replace("\n", "") if match[0][0] == "\\" else _value(match[0], variables)

    return re.sub(rf'\\[$`"\\\n]|{_VARIABLE}|`|\$\(', replacement, quoted)


def _value(reference: str, variables: Mapping[str, str]) -> str:
    if reference == "$(nproc)":
        return str(len(os.sched_getaffinity(0)))
    if reference in ("$@", "$*"):
        return ""
    if not (parts := re.fullmatch(r"\$\{?(\w+)(?:(:?[-=?])(.*?))?\}?", reference, re.DOTALL)):
        raise InputError(f"The command uses {reference[:40]}, which only a shell can work out. Put its value there.")
    name, operator, default = parts.groups()
    value = variables.get(name)
    if operator and operator[-1] != "?" and (value is None or (not value and operator[0] == ":")):
        return _expand(default.strip("\"'"), variables)
    return f"{UNSET}{name}{UNSET}" if value is None else value
