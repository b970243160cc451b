"""Splits pasted text into commands and words as a shell would, and runs nothing."""

import os
import re
from collections.abc import Iterator, Mapping

from rigtune.engine.errors import InputError

MAX_PASTE_CHARACTERS = 100_000
UNSET = "\0"  # marks a word that holds a variable with no value, followed by the variable's name
# What forums and word processors make of quotes and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ", "\ufeff\u200b\r\0")
_VARIABLE = r"""\$\(nproc\)|\$\{[^}]*\}|\$\w+|\$[@*]"""
_PIECE = re.compile(
    rf"""(?P<space>[ \t]+|\\[ \t]*(?:\n|\Z))|(?P<redirect>(?:&|\d)?[<>]+&?)|(?P<end>[\n;&]+|\|+)
    |'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)|(?P<variable>{_VARIABLE})|(?P<plain>.)""",
    re.VERBOSE | re.DOTALL,
)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def commands_in(text: str, variables: Mapping[str, str]) -> Iterator[list[str]]:
    """`variables` is read as each command is reached, so the caller can apply assignments on the way."""
    if len(text) > MAX_PASTE_CHARACTERS:
        raise InputError(f"The command is longer than {MAX_PASTE_CHARACTERS:,} characters. Paste only the command.")
    text = re.sub(r"^\s*```.*|^\s*\$ ", "", text.translate(_TYPOGRAPHY), flags=re.MULTILINE) + "\n"
    words, place, redirected = list[str](), 0, False
    word: str | None = None
    while piece := _PIECE.match(text, place):
        kind, found, place = piece.lastgroup or "", piece[piece.lastgroup or 0], piece.end()
        if kind == "redirect" and word is not None and found[0].isdigit():  # the digit ends a word, as in 8>log
            word += found[0]
        if kind in ("space", "redirect", "end"):
            if word is not None:
                words += [] if redirected else [word]
                word, redirected = None, False
            redirected |= kind == "redirect"
            if kind == "end" and words:
                yield words
                words = []
        elif kind == "plain" and found == "#" and word is None:
            place = text.index("\n", place)
        elif kind == "plain" and (found in "'\"`" or text.startswith("$(", place - 1)):
            raise _refusal(found)
        elif kind == "variable" and not ASSIGNMENT.match(word or ""):
            for index, part in enumerate(re.split(r"[ \t\n]+", _value(found, variables))):  # unquoted, so it splits
                words += [word] if index and word else []
                word = ("" if index else word or "") + part or None
        else:
            at_start = word is None or re.fullmatch(r"\w+=", word)
            if kind == "plain" and found == "~" and at_start and text[place] in "/ \n":
                found = variables.get("HOME", "~")
            elif kind in ("variable", "double"):
                found = _expand(found, variables)
            if not (kind == "double" and piece[0] in ('"$@"', '"$*"')):
                word = (word or "") + found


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
