"""Splits pasted text into commands and words as a shell would, and runs nothing."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.pasted.expansions import (
    EXPANSION,
    UNSET,
    expand_quoted,
    never_closed,
    unknown,
    value_of,
)

MAX_PASTE_CHARACTERS = 100_000
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
ADDITION = re.compile(r"([A-Za-z_]\w*)\+=(.*)", re.DOTALL)
ELEMENT = "\x1f"  # stands before each element in the value of an array
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
_PIECE = re.compile(
    rf"""(?P<space>[ \t]+|\\[ \t]*(?:\n|\Z))|(?P<placeholder><[A-Za-z][\w/.-]*>)|(?P<redirect>(?:&|\d)?[<>]+&?)
    |(?P<end>[\n;&]+|\|+)|'(?P<single>[^']*)'|"(?P<double>(?:\\.|{EXPANSION}|[^"\\])*+)"|\\(?P<escaped>.)
    |(?P<escapes>\$'(?:[^'\\]|\\.)*+')|(?P<expansion>{EXPANSION})|(?P<plain>.)""",
    re.VERBOSE | re.DOTALL,
)
_HOME_MAY_FOLLOW = re.compile(r"(\w+=(.*:)?)?")
_ASSIGNED_NAME = re.compile(r"([A-Za-z_]\w{0,255}+)\+?=")  # bounded, since it is tried at each piece of a word
_WHOLE_ARRAY = re.compile(r'"\$\{\w+\[@]\}"|"\$[@*]"')


@dataclass
class ShellCommand:
    words: list[str] = field(default_factory=list)  # a bracket of a subshell is a command of its own
    redirections: list[str] = field(default_factory=list)  # the files that < and > name
    ending: str = ""  # such as &&


class _Splitter:
    """Gathers pieces into words, and words into commands."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.finished: list[ShellCommand] = []
        self.word: str | None = None
        self.array: str | None = None  # the assignment so far, between its brackets
        self._variables = variables
        self._command = ShellCommand()
        self._redirection: str | None = None  # the operator whose target comes next
        self._open_brackets = 0  # within a word, as in a pattern for -ot from a file that no shell reads

    def take(self, piece: re.Match[str], following: str) -> None:
        kind = piece.lastgroup or ""
        found = piece[kind]
        if kind == "space" or (kind == "end" and self.array is not None):
            self._end_word()
        elif kind == "placeholder":
            raise InputError(f"The command has the placeholder {found[:40]}. Put your own value there.")
        elif kind == "redirect":
            if self.word is not None and found[0].isdigit():  # the digit ends a word, as in 8>log
                self._add(found[0])
            self._end_word()
            self._redirection = found
        elif kind == "end" and not (found == "|" and self._open_brackets):
            self._end_command(found)
        elif kind == "escapes":
            self._add(unknown(found[:40]) if "\\" in found else found[2:-1])
        elif kind in ("expansion", "double"):
            self._add_expanded(piece[0])
        elif kind == "plain":
            self._add_character(found, following)
        elif kind == "escaped" and found == " " and self.word is None:
            pass  # continued lines were joined into one, or a comment follows the backslash
        else:
            self._add(found)

    def _add_character(self, character: str, following: str) -> None:
        if character in "'\"`":
            raise never_closed(character)
        if character + following == "$(":
            raise never_closed("$(")
        if character == "~" and following in "/: \n" and _HOME_MAY_FOLLOW.fullmatch(self.word or ""):
            self._add(self._variables.get("HOME", "~"))
        elif character == "(":
            self._open_bracket()
        elif character == ")":
            self._close_bracket()
        else:
            self._add(character)

    def _open_bracket(self) -> None:
        if self.word is None and not self._command.words:
            self.finished.append(ShellCommand(["("]))
        elif _ASSIGNED_NAME.fullmatch(self.word or ""):
            self.array = self.word
            self.word = None
        else:
            self._open_brackets += 1
            self._add("(")

    def _close_bracket(self) -> None:
        if self._open_brackets:
            self._open_brackets -= 1
            self._add(")")
        elif self.array is not None:
            self._end_word()
            self._command.words.append(self.array)
            self.array = None
        else:
            self._end_command(")")
            self.finished.append(ShellCommand([")"]))

    def _add_expanded(self, text: str) -> None:
        assignment = _ASSIGNED_NAME.match(self.word or "")
        variables = self._variables
        if assignment:  # a list of folders is often added to before it is set: LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH
            variables = {assignment[1]: "", **variables}
        is_quoted = text.startswith('"')
        value = expand_quoted(text[1:-1], variables) if is_quoted else value_of(text, variables)
        if is_quoted or assignment or UNSET in value:
            if value or not _WHOLE_ARRAY.fullmatch(text):
                self._add(value)
            return
        for index, part in enumerate(re.split(rf"[ \t\n{ELEMENT}]+", value)):
            if index:
                self._end_word()
            if part:
                self._add(part)

    def _add(self, text: str) -> None:
        self.word = (self.word or "") + text
        if len(self.word) > MAX_PASTE_CHARACTERS:
            raise InputError(f"A variable of the command grows past {MAX_PASTE_CHARACTERS:,} characters. Correct it.")

    def _end_word(self) -> None:
        if self.word is None:
            return
        words = self.word.removeprefix(ELEMENT).split(ELEMENT)
        if self.array is not None:
            self.array += ELEMENT + ELEMENT.join(words)
        elif not self._redirection:
            self._command.words += words
        elif not (self._redirection.endswith("&") and self.word.isdecimal()):  # 2>&1 names no file
            self._command.redirections.append(self.word)
        self.word = None
        self._redirection = None

    def _end_command(self, ending: str) -> None:
        self._end_word()
        if self._command.words:
            self._command.ending = ending.strip()
            self.finished.append(self._command)
        self._command = ShellCommand()
        self._redirection = None
        self._open_brackets = 0


def commands_in(text: str, variables: Mapping[str, str]) -> Iterator[ShellCommand]:
    """`variables` is read as each command is reached, so the caller can apply assignments on the way."""
    text += "\n\n"
    straightened = text.translate(_STRAIGHT_QUOTES)
    splitter = _Splitter(variables)
    place = 0
    # Curly quotes are what a forum made of straight ones, except between quotes that are still straight.
    while piece := _PIECE.match(text, place):
        if piece.lastgroup not in ("single", "double"):
            piece = _PIECE.match(straightened, place) or piece
        place = piece.end()
        if piece[0] == "#" and splitter.word is None:
            place = text.index("\n", place)
        else:
            splitter.take(piece, text[place : place + 1])
        while splitter.finished:
            yield splitter.finished.pop(0)
    if splitter.array is not None:
        raise never_closed("(")
